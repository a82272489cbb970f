"""The RMSE of a free run on three published benchmarks, in their own units.

Usage: python benchmarks/published.py [EFFORT]
"""

import sys
import time

from records import PROBLEMS, stored

from ivnn_sysid import IntervalPredictor, metrics

BENCHMARKS = {
    "Wiener-Hammerstein": lambda: stored("wiener-hammerstein-full"),
    "Silverbox, multisine": PROBLEMS["silverbox"],
    "Silverbox, the whole arrow": PROBLEMS["silverbox-arrow"],
    "Cascaded tanks": PROBLEMS["tanks"],
}

if __name__ == "__main__":
    print("| Benchmark | RMSE (mV) | Coverage | Fit |\n|---|---|---|---|")
    for name, load in BENCHMARKS.items():
        (train, test, warmup), started = load(), time.process_time()
        model = IntervalPredictor(effort=sys.argv[1] if sys.argv[1:] else "normal", random_state=0).fit(train)
        seconds, band = time.process_time() - started, model.predict_interval(test, warmup=warmup)
        error = 1000 * metrics.rmse(test.y[warmup:], band.center[warmup:])
        print(f"| {name} | {error:.3g} | {band.coverage(test):.1%} | {seconds:.0f} s |", flush=True)
