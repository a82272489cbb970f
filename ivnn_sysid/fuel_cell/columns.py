"""Find the current and the hydrogen flow among a model's inputs."""

from numbers import Integral

from ..data.arrays import Names


def find_input(which: str | int, what: str, names: Names | None, count: int) -> int:
    if isinstance(which, str) and names and which in names:
        return names.index(which)
    if isinstance(which, Integral) and not isinstance(which, bool) and 0 <= which < count:
        return int(which)
    by_name = f"one of {list(names)}, or " if names else ""
    raise ValueError(f"There is no input {which!r}. Give {what}= as {by_name}a column from 0 to {count - 1}.")


def require_one_output(count: int) -> None:
    if count != 1:
        raise ValueError(f"The voltage must be the only output, but there are {count}.")
