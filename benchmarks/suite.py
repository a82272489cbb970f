"""The automatic choice on the development set, beside the best peer's recorded figures.

Usage: python benchmarks/suite.py [--effort EFFORT] [--time-rivals] [PROBLEM ...]. It prints the tables of
docs/figures.md, which also says how peers.csv was measured.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from records import PROBLEMS
from rivals import rival_bands

from ivnn_sysid import IntervalPredictor, datasets, metrics

PEERS = pd.read_csv(Path(__file__).with_name("peers.csv"), index_col="problem")
WHOLE_RUN = 200
OTHER_RATES = {
    "80% asked, free run": {"coverage": 0.8},
    "99% asked, free run": {"coverage": 0.99},
    "95% asked, horizon 1": {"horizon": 1},
    "95% asked, horizon 10": {"horizon": 10},
}


def judge(y, spread, center, lower, upper):
    """RMSE, coverage and interval score, with each output in units of its training standard deviation."""
    y, center, lower, upper = y / spread, center / spread, lower / spread, upper / spread
    return (
        metrics.rmse(y, center),
        metrics.coverage(y, lower, upper),
        metrics.interval_score(y, lower, upper, 0.95),
    )


def whole_runs(model, test, warmup):
    """Whether the simultaneous band holds each stretch of the test records, all its outputs at once."""
    length = warmup + WHOLE_RUN
    for first in range(0, len(test) - length + 1, length):
        stretch = test[first : first + length]
        if len(set(stretch.groups)) == 1:
            band = model.predict_interval(stretch, warmup=warmup, simultaneous=True)
            yield band.coverage(stretch) == 1


def timed(job):
    started = time.process_time()
    return job(), time.process_time() - started


def main(names, effort, time_rivals):
    IntervalPredictor().fit(datasets.make_two_tanks()[0])  # compiles, or loads the compiled code
    print(
        "| Problem | RMSE (peer) | Coverage (peer) | Score (peer) | Ratio | Best peer |\n" + "|---" * 6 + "|"
    )
    rows, whole, rates = [], {}, {label: [] for label in OTHER_RATES}
    for name in names:
        train, test, warmup = problem = PROBLEMS[name]()
        model, seconds = timed(partial(IntervalPredictor(effort=effort, random_state=0).fit, train))
        rivals = timed(partial(list, rival_bands(problem)))[1] if time_rivals else 0
        band, peer = model.predict_interval(test, warmup=warmup), PEERS.loc[name]
        edges = (edge[~band.warmup] for edge in (band.center, band.lower, band.upper))
        ours = judge(test.y[~band.warmup], train.y.std(axis=0), *edges)
        rows.append((ours[1], ours[2] / peer["score"], seconds, rivals))
        pairs = zip(ours, peer[["rmse", "coverage", "score"]], (".3g", ".1%", ".3g"), strict=True)
        cells = [f"{a:{form}} ({b:{form}})" for a, b, form in pairs]
        print("|", " | ".join([name, *cells, f"{rows[-1][1]:.2f}", peer["peer"]]), "|", flush=True)
        if held := list(whole_runs(model, test, warmup)):
            whole[name] = round(float(np.mean(held)), 2)
        for label, options in OTHER_RATES.items():
            if model.band_model_.n_errors >= 199:  # a 99% band needs so many
                band = model.predict_interval(
                    test, **options, warmup=None if "horizon" in options else warmup
                )
                rates[label].extend(band.coverage(test, per_output=True))
    coverage, ratio, ours, theirs = np.transpose(rows)
    print(f"\nMedian coverage {np.median(coverage):.1%}; {np.sum(coverage >= 0.9)} at 90% or more")
    print(f"Score over the best peer's: {np.exp(np.log(ratio).mean()):.2f}, and {ratio.max():.2f} at worst")
    print(f"Fitting: {ours.sum():.0f} s" + (f", and the rivals' {theirs.sum():.0f} s" if time_rivals else ""))
    print(f"Whole runs of {WHOLE_RUN} steps held: {np.mean(list(whole.values())):.0%} on average, {whole}")
    for label, found in rates.items():
        if found:
            print(
                f"| {label} | {np.median(found):.1%} | {min(found):.1%} to {max(found):.1%} | {len(found)} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--time-rivals", action="store_true", help="also tune sysidentpy and fastcan")
    main(**vars(parser.parse_args()))
