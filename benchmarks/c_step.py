"""A step of the exported C with its measurement, beside one step of sysidentpy, on simulated data.

python benchmarks/c_step.py      It needs a C compiler.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from doors import command
from speed import long_record, peer_polynomial, report, seconds

from ivnn_sysid import IntervalPredictor, Record

LOOP = """#include "plant.h"
int run(int rows, const double *u, const double *y) {
  double state[PLANT_STATES], center, lower, upper;
  int flags = 0;
  plant_start(state);
  for (int t = 0; t < rows; ++t) {
    plant_step(state, u + t, &center, &lower, &upper);
    flags |= plant_measure(state, y + t);
  }
  return flags;
}
"""

if __name__ == "__main__":
    u, y = long_record(1000)
    model, polynomial = IntervalPredictor(random_state=0).fit(u, y), peer_polynomial(Record(u, y))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder / "model")
        command("export", folder / "model", "-o", folder / "plant.c")
        (folder / "loop.c").write_text(LOOP)
        build = ["cc", "-O2", "-shared", "-fPIC", "plant.c", "loop.c", "-o", "loop.so", "-lm"]
        subprocess.run(build, cwd=folder, check=True)
        run = ctypes.CDLL(str(folder / "loop.so")).run
        times = seconds(
            lambda: run(len(u), u.ctypes, np.ascontiguousarray(y).ctypes),
            lambda: [polynomial.predict(X=u[:3, None], y=y[:2, None]) for _ in u],
        )
    report(
        f"A step in C with its measurement, {len(model.stream().state)} states",
        "one sysidentpy step",
        times / len(u),
    )
