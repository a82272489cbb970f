"""Ctrl-C raises KeyboardInterrupt. The signals are raised inside a child process of the test."""

import signal
import subprocess
import sys

import pytest

from ivnn_sysid.numerics.interrupts import interruptible

SCRIPT = """
import signal, threading, warnings
import llvmlite.binding.executionengine as engine
import numpy as np
from sklearn.neural_network import MLPRegressor
from ivnn_sysid import IntervalPredictor, RegressorNARX
from ivnn_sysid.numerics.compiling import compiled

signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

def report(call):
    try:
        call()
        print("lost")
    except BaseException as error:
        print(type(error).__name__)

@compiled
def two_arrays(x, rounds):
    for _ in range(rounds):
        x = np.sin(x)
    return x, x + 1

def in_a_kernel_that_returns_two_arrays():
    two_arrays(np.ones(1), 1)
    threading.Timer(0.05, ctrl_c).start()
    for _ in range(1000):
        two_arrays(np.ones(1000), 5000)

@compiled
def twice(x):
    return 2 * x

def in_a_call_from_llvm():
    original = engine.ExecutionEngine._find_module_ptr
    engine.ExecutionEngine._find_module_ptr = lambda *values: (ctrl_c(), original(*values))[1]
    try:
        twice(1.0)
    finally:
        engine.ExecutionEngine._find_module_ptr = original

class Interrupted(MLPRegressor):
    fits = 0

    def _backprop(self, *values):
        Interrupted.fits += 1
        ctrl_c()

def in_a_regressor_that_swallows_it():
    u, y = np.random.default_rng(0).normal(size=(2, 200))
    IntervalPredictor(RegressorNARX(Interrupted(hidden_layer_sizes=2), 1, 1), cv=2).fit(u, y)

for call in in_a_kernel_that_returns_two_arrays, in_a_call_from_llvm, in_a_regressor_that_swallows_it:
    report(call)
print(twice(2.0), Interrupted.fits, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_ctrl_c_is_a_keyboard_interrupt_wherever_it_comes(tmp_path):
    (script := tmp_path / "interrupted.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False, timeout=300)
    assert done.stdout.split() == [*["KeyboardInterrupt"] * 3, "4.0", "1", "True"], done.stderr


@pytest.mark.parametrize("wait", [False, True])
def test_a_programs_own_handler_is_heeded_and_put_back(wait):
    calls = []
    before = signal.signal(signal.SIGINT, own := lambda number, frame: calls.append(number))
    try:
        with interruptible(wait=wait):
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
        assert (calls, signal.getsignal(signal.SIGINT)) == ([signal.SIGINT], own)
    finally:
        signal.signal(signal.SIGINT, before)
