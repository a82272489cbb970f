"""How the default fit slows with ten times the rows, inputs, outputs or experiments, on simulated data.

Usage: python benchmarks/scaling.py
"""

import resource
import sys
import time

import numpy as np
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor

BASE = {"rows": 2000, "inputs": 2, "outputs": 1, "experiments": 4}


def seconds(rows, inputs, outputs, experiments):
    rng = np.random.default_rng(0)
    U = rng.uniform(-1, 1, (rows // 10, inputs)).repeat(10, axis=0)
    drives = np.tanh(U @ rng.normal(size=(inputs, outputs)) * 2 / np.sqrt(inputs))
    Y = lfilter([0, 0.06, 0.05], [1, -1.6, 0.7], drives, axis=0) + 0.02 * rng.normal(size=(rows, outputs))
    started = time.process_time()
    IntervalPredictor(random_state=0).fit(U, Y, groups=np.arange(rows) * experiments // rows)
    return time.process_time() - started


if __name__ == "__main__":
    seconds(200, 1, 1, 1)  # compiles, or loads the compiled code
    base = seconds(**BASE)
    print(f"{BASE}: {base:.1f} s\n\n| Ten times the | Time ratio | Time |\n|---|---|---|")
    for name, count in BASE.items():
        longer = seconds(**BASE | {name: 10 * count})
        print(f"| {name} | {longer / base:.1f} | {longer:.0f} s |", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"\nPeak memory: {peak:.2f} GiB")
