"""The stamp that a serial terminal puts before each line."""

import re

from .spellings import CLOCK, is_date, is_value

_PREFIX = re.compile(r"\[([^\]]+)\]\s*|(.+?)\s*->\s*")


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
