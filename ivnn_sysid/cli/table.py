"""A band as a CSV file."""

import re
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..band import Band
from ..data import Record
from ..numerics.parallel import QUIET_SECONDS

ROWS_AT_ONCE = 20_000
# Where a spreadsheet would see a formula begin. Some of them also split cells at semicolons or tabs.
FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def write_table(band: Band, record: Record, path: Path) -> None:
    """`Band.to_frame`, led by the time and the experiment where the log has them."""
    frame = band.to_frame().astype({"extrapolated": int, "warmup": int})
    # Rounding drops the last digits of k·dt. The edges keep all theirs, or the band could narrow.
    time = None if record.time is None else np.round(record.time, 9)
    for name, values in (("experiment", record.groups), ("time", time)):
        if values is not None:
            while name in frame:
                name += "_"
            frame.insert(0, name, values)
    header = [FORMULA.sub(r"\1'", name) for name in frame.columns]
    # Excel reads UTF-8 only after a byte-order mark.
    encoding = "utf-8" if "".join(header).isascii() else "utf-8-sig"
    starts = range(0, len(frame), ROWS_AT_ONCE)
    with path.open("w", encoding=encoding, newline="") as file:
        for start in tqdm(starts, "Writing", delay=QUIET_SECONDS, disable=None, leave=False):
            frame[start : start + ROWS_AT_ONCE].to_csv(
                file, header=header if start == 0 else False, index=False
            )
