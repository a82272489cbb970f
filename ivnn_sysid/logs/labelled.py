"""Lines as a microcontroller prints them, such as ``Duty: 20%, Speed: 160``, and a terminal's stamps."""

import re
from collections import Counter

from ..data.record import counted
from .numbers import decimal_mark
from .spellings import CLOCK, is_date, is_value
from .table import Table

_PAIR = re.compile(
    r"([^\W\d][\w .()\[\]/%°-]*?)\s*[:=]\s*([-+]?(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[-+]?\d+)?|nan)"
    r"(?: ?([^\s\d,;|:=.][^\s,;|:=]*)(?=\s*(?:[,;|]|$)|\s+[^\s:=]+\s*[:=]))?(?:\s*[,;|]\s*|\s+|$)",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"\[([^\]]+)\]\s*|(.+?)\s*->\s*")


def read_labelled(data: bytes, head: list[str]) -> Table | None:
    """None unless most of the later lines in `head` have the same labels."""
    import pandas as pd

    later = [line for line in head[len(head) // 2 :] if line.strip()][-20:]
    forms = Counter(form for form, _ in map(_fields, later) if form)
    if not forms or 2 * forms.most_common(1)[0][1] <= max(len(later), 2):
        return None
    usual = forms.most_common(1)[0][0]
    rows, others, title = {}, [], []
    # The last piece has no end of line, and may have been cut within a number.
    *lines, unfinished = data.decode().split("\n")
    for number, line in enumerate(lines, 1):
        form, cells = _fields(line)
        if form == usual:
            rows[number] = cells
        elif len(set(form)) == len(form) and set(usual) <= set(form):  # in another order, or among others
            rows[number] = [cells[form.index(label)] for label in usual]
        elif line.strip():
            others.append(number)
            title += [] if rows else [[line]]
    done = [f"{counted(len(others), 'line')} without the usual labels left out"] if others else []
    if unfinished.strip():
        done.append("an unfinished last row dropped")
    frame = pd.DataFrame.from_dict(rows, orient="index")
    return Table(
        [name for name, _ in usual],
        [unit for _, unit in usual],
        [frame[at] for at in frame],
        decimal_mark(frame.head(500).to_numpy().ravel()),
        done=tuple(done),
        title=title,
        breaks=tuple(others),
    )


def _fields(line: str) -> tuple[tuple[tuple[str, str], ...], list[str]]:
    """The labels with their units, and the values. Both are empty unless the whole line is such pairs."""
    stamp, line = split_stamp(line.strip())
    at = 0
    form = [("timestamp", "")] if stamp else []
    cells = [stamp] if stamp else []
    while at < len(line):
        pair = _PAIR.match(line, at)
        if pair is None:
            return (), []
        form.append((pair[1], pair[3] or ""))
        cells.append(pair[2])
        at = pair.end()
    return tuple(form), cells


def split_stamp(line: str) -> tuple[str, str]:
    """The stamp, which may be empty, and the rest."""
    if (prefix := _PREFIX.match(line)) and (
        is_date(stamp := prefix[1] or prefix[2]) or CLOCK.fullmatch(stamp)
    ):
        return stamp, line[prefix.end() :]
    return "", line


def is_stamped(head: list[str]) -> bool:
    later = [line for line in head[len(head) // 2 :] if line.strip()][-20:]
    return 2 * sum(bool(split_stamp(line)[0]) for line in later) > len(later)


def stamps_as_column(data: bytes, delimiter: str) -> bytes:
    """Its name is not one of time, so that a device's own time comes first."""
    lines = []
    for stamp, rest in map(split_stamp, data.decode().split("\n")):
        if rest.strip() and not rest.startswith("#"):
            is_data = any(is_value(cell.strip()) for cell in rest.split(delimiter))
            rest = f'"{stamp if is_data else "received"}"{delimiter}{rest}'
        lines.append(rest)
    return "\n".join(lines).encode()
