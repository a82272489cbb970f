"""Independent fits through joblib, with one progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import cloudpickle
from joblib import Parallel, delayed
from numba.core import event
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from .interrupts import interruptible

Result = TypeVar("Result")
QUIET_SECONDS = 2.0


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def _run(function: Callable[..., Result], arguments: tuple[Any, ...], config: dict[str, Any]) -> Result:
    """One task, under the caller's scikit-learn configuration, which is local to a thread.

    The matrices are small, and the order of a threaded sum would make results depend on n_jobs.
    scikit-learn's networks take Ctrl-C as the end of their training, and would return half trained.
    """
    with interruptible(), config_context(**config), _pools().limit(limits=1, user_api="blas"):
        return function(*arguments)


def _run_pickled(call: bytes) -> bytes:
    return cloudpickle.dumps(_run(*cloudpickle.loads(call)))


@dataclass(frozen=True)
class Workers:
    n_jobs: int | None
    bar: Any

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], compiled: bool = False
    ) -> list[Result]:
        """Results in order. `compiled` work releases the GIL, so threads spare it the start of processes."""
        # The arguments stay in a tuple. Dask would keep a bare array on one worker, which may die.
        calls = [(function, arguments, get_config()) for arguments in tasks]
        self.bar.total += len(calls)
        results = []
        for result in self._results(calls, "threads" if compiled else None):
            results.append(result)
            self.bar.update()
        return results

    def _results(self, calls: list[tuple[Any, ...]], prefer: str | None) -> Iterable[Any]:
        backend = "sequential" if self.n_jobs == 1 else None  # Dask's backend ignores n_jobs.
        try:
            parallel = Parallel(self.n_jobs, backend=backend, prefer=prefer, return_as="generator")
        except ValueError:
            # The multiprocessing backend returns only lists, and its plain pickle refuses a user's lambdas.
            parallel = Parallel(self.n_jobs, backend=backend, prefer=prefer)
            pickled = parallel(delayed(_run_pickled)(cloudpickle.dumps(call)) for call in calls)
            return map(cloudpickle.loads, pickled)
        return parallel(delayed(_run)(*call) for call in calls)


class _CompilingNotice(event.Listener):
    """Says once why the first fit takes so long. Code that comes from the cache raises no event."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given and event.data["dispatcher"].__module__.startswith("ivnn_sysid"):
            self.given = True
            tqdm.write(
                "Compiling for this machine. This is done once, and takes about 20 s.", file=sys.stderr
            )

    def on_end(self, event: Any) -> None:
        pass


_NOTICE = _CompilingNotice()


@contextmanager
def workers(n_jobs: int | None, verbose: Any = False, title: str = "Fitting") -> Iterator[Workers]:
    """With `verbose="auto"`, the bar shows only on long work, and only where somebody is watching."""
    if verbose not in ("auto", True, False):
        raise ValueError(f"verbose must be 'auto', True or False, not {verbose!r}.")
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    shown, delay = (watched, QUIET_SECONDS) if verbose == "auto" else (verbose, 0)
    bar = tqdm(total=0, desc=title, unit="fit", disable=not shown, delay=delay, leave=False)
    notice = event.install_listener("numba:compile", _NOTICE) if verbose else nullcontext()
    with interruptible(), bar, notice, _pools().limit(limits=1, user_api="blas"):
        yield Workers(n_jobs, bar)
