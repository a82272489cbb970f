"""The problems of the development set, read from the folder that IVNN_SYSID_DATA names."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ivnn_sysid import Record


class Problem(NamedTuple):
    train: Record
    test: Record
    warmup: int  # outputs given at the start of each test experiment


def _path(name):
    if "IVNN_SYSID_DATA" not in os.environ:
        raise SystemExit("Set IVNN_SYSID_DATA to the folder of measured records (see datasets/README.md).")
    return Path(os.environ["IVNN_SYSID_DATA"]).expanduser() / name


def _table(name, **options):
    return pd.read_csv(_path(name), **options)


def _numbers(name):
    return _table(name, sep=r"\s+", header=None).to_numpy()


def _record(X, y, groups=None):
    y = np.asarray(y, dtype=float)
    return Record(np.asarray(X), y.reshape(len(y), -1), groups=np.zeros(len(y)) if groups is None else groups)


def _in_two(X, y, training_rows):
    whole = _record(X, y)
    return Problem(whole[:training_rows], whole[training_rows:], 20)


def _tanks():
    table = _table("cascaded_tanks/dataBenchmark.csv")
    return Problem(_record(table["uEst"], table["yEst"]), _record(table["uVal"], table["yVal"]), 50)


def _drives():
    def both_records(rows):
        inputs, outputs = (
            rows[pair].to_numpy().ravel(order="F") for pair in (["u11", "u12"], ["z11", "z12"])
        )
        return _record(inputs, outputs, np.repeat([1, 2], len(rows)))

    table = _table("ced/DATAUNIF.csv")
    return Problem(both_records(table[:400]), both_records(table[400:]), 10)


def _silverbox(first, stop):
    table = _table("silverbox/SNLS80mV.csv")
    whole = _record(table["V1"], table["V2"])
    return Problem(whole[40_650:50_650], whole[first:stop], 50)


def _by_position(values, inputs, outputs, training_rows):
    return _in_two(values[:, inputs], values[:, outputs], training_rows)


def _cell():
    table = _table("sofc/cell_dynamic.csv")
    inputs = ["i_act2", *(f"{gas}_tar" for gas in ("H2O", "CH4", "CO2", "H2", "CO", "N2", "Air"))]
    held_out = table["segment"] % 3 == 0
    train, test = (
        _record(rows[inputs], rows["V_act"], rows["segment"]) for rows in (table[~held_out], table[held_out])
    )
    return Problem(train, test, 10)


def stored(name):
    with np.load(_path(f"records/{name}.npz")) as file:
        parts = [
            _record(file[f"{part}_X"], file[f"{part}_y"], np.repeat(np.arange(len(lengths)), lengths))
            for part in ("train", "test")
            for lengths in [file[f"{part}_lengths"]]
        ]
        return Problem(*parts, int(file["warmup"]))


STORED = (
    "ball-beam", "ball-hoop", "battery", "bouc-wen", "buck-converter", "emps", "evaporator", "f16", "flutter",
    "gas-furnace", "hydraulic-motor", "industrial-dryer", "power-plant", "race-car", "steering-mirror",
    "wiener-hammerstein", "winding", "heater-block", "oven", "servo-speed", "small-motor",
    "tclab-equal-pulses", "thermic-wall",
)  # fmt: skip

PROBLEMS = {
    "tanks": _tanks,
    "drives": _drives,
    "silverbox": lambda: _silverbox(105_712, 127_400),
    "silverbox-arrow": lambda: _silverbox(100, 40_575),
    "dryer": lambda: _by_position(_numbers("daisy/dryer.dat"), [0], [1], 600),
    "exchanger": lambda: _by_position(_table("daisy/exchanger.csv")[["q", "th"]].to_numpy(), [0], [1], 3000),
    "two-tanks": lambda: _by_position(_numbers("uppsala_tanks/tanks1.dat"), [0], [1, 2], 1500),
    "steam": lambda: _by_position(_numbers("daisy/steamgen.dat")[:5000], [1, 2, 3, 4], [5, 6, 7, 8], 3000),
    "heaters": lambda: _by_position(_table("tclab/apmonitor_mimo_1s.txt").to_numpy(), [1, 2], [3, 4], 420),
    "sofc-cell": _cell,
} | {name: partial(stored, name) for name in STORED}
