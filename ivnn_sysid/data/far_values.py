"""Values that no sensor measured: a logger's code for "no reading", or a lone glitch.

One such value ruins a least-squares fit, and a band that must hold it. But an impulse is a lone far value
too. So a well-known code needs only to lie clear of the other values, while any other value must be very far
from them, and have no cause or effect in the other signals.
"""

from collections.abc import Iterator

import numpy as np

from .arrays import Flags, Floats, Ints, Names, describe_column

# Runs of nines, and the codes of well logs, weather stations and Campbell loggers. No test signal uses them.
_NINES = [round(10.0**digits - last, 3) for digits in range(3, 11) for last in (1, 0.1, 0.01, 0.001)]
_SURE_CODES = np.array(
    [sign * code for code in (*_NINES[1:], 6999, 7777, 7999, 8888) for sign in (-1, 1)] + [-999, -999.25]
)
_SURE_CODES = np.union1d(_SURE_CODES, _SURE_CODES.astype(np.float32))
# These are also the full scale of an actuator. A logger may store tenths as integers.
_FULL_SCALES = np.array(
    [999, 32767, -32767, -32768, 65535, 3276.7, -3276.8, 6553.5, 2**31 - 1, -(2**31), 2**32 - 1]
)
SMALLEST_CODE = 999.0
HUGE = 1e20  # the fill values of netCDF, SCPI and float32 lie above this

# The gap to the other values, in units of their range.
SURE_GAP, FULL_SCALE_GAP, HUGE_GAP, LONE_GAP = 0.5, 4.0, 1e6, 30.0
HEAVIEST_TAIL = 100.0  # range over central range, for 1,000 samples of Cauchy noise
FEW = 5  # rows with different values; more are a signal
SHORT_SHARE = 0.02  # of the rows, for a repeated value
LEAST_OTHERS = 20  # fewer values show no range
LONGEST_DELAY = 200  # samples from a cause to its effect, as in the search for dead time


class FarValueError(ValueError):
    """It keeps the cell, so that a command can name the place in its log."""

    row: int
    label: str
    value: float


def refuse_far_in_training(
    U: Floats, Y: Floats, input_names: Names | None, output_names: Names | None, dynamic: bool = True
) -> None:
    """Refuse codes and glitches. Unless the model is `dynamic`, the order of the rows means nothing."""
    sides = (("X", U, input_names, Y), ("y", Y, output_names, U))
    for name, values, names, _ in sides:
        for column, signal in enumerate(values.T):
            _refuse(_codes(signal), signal, name, column, names)
    for name, values, names, others in sides:
        for column, signal in enumerate(values.T):
            for rows in _lone_groups(signal):
                if _fills_a_row(rows, signal, others):
                    _refuse(rows, signal, name, column, names)
                elif name == "y" or not dynamic:
                    caused = _follow_an_event(rows, others, LONGEST_DELAY if dynamic else 0)
                    _refuse(rows[~caused], signal, name, column, names)
                elif not _is_the_test(rows, signal, others):
                    _refuse(rows, signal, name, column, names)


def seen_ranges(values: Floats) -> Floats:
    """Three rows for the columns of training data: lowest, highest, and the gap that makes a value far."""
    seen = np.empty((3, values.shape[1]))
    for column, signal in enumerate(values.T):
        low, lower, upper, high = np.nanquantile(signal, [0, 0.05, 0.95, 1])
        seen[:, column] = low, high, _far_gap(np.array(high - low), upper - lower)
    return seen


def quiet_limits(seen: Floats | None, count: int) -> Floats:
    """Lower and upper limits, strictly between which `refuse_far` has nothing to refuse."""
    if seen is None:
        return np.array([[-SMALLEST_CODE], [SMALLEST_CODE]]).repeat(count, axis=1)
    low, high, gap = seen
    clear = SURE_GAP * (high - low)
    return np.array(
        [
            np.maximum(
                low - gap, np.minimum(low - clear, np.where(low > SMALLEST_CODE, low, -SMALLEST_CODE))
            ),
            np.minimum(
                high + gap, np.maximum(high + clear, np.where(high < -SMALLEST_CODE, high, SMALLEST_CODE))
            ),
        ]
    )


def refuse_far(
    values: Floats, seen: Floats | None, name: str, names: Names | None, least_others: int = 0
) -> None:
    """Refuse codes and glitches in data that come after a fit, which saw the ranges `seen`.

    A far value with fewer than `least_others` ordinary ones beside it is taken as a question about
    extrapolation, unless it is a code.
    """
    lower, upper = quiet_limits(seen, values.shape[1])
    for column in np.flatnonzero(((values <= lower) | (values >= upper)).any(axis=0)).tolist():
        signal = values[:, column]
        _refuse(_codes(signal, None if seen is None else seen[:2, column]), signal, name, column, names)
        if seen is None:
            continue
        low, high, gap = seen[:, column]
        far = _distance(signal, low, high) > gap
        others = np.r_[low, high, signal[~far & ~np.isnan(signal)]]
        if far.any() and len(others) - 2 >= least_others and _are_few(signal[far], len(signal)):
            # A signal that climbs there through other values is an extrapolation.
            alone = _distance(signal, others.min(), others.max()) > LONE_GAP * np.ptp(others)
            _refuse(np.flatnonzero(far & alone), signal, name, column, names)


def _refuse(rows: Ints, signal: Floats, name: str, column: int, names: Names | None) -> None:
    if not len(rows):
        return
    row = int(rows[0])
    value = float(signal[rows[0]])
    more = f" So {'is 1 more row' if len(rows) == 2 else f'are {len(rows) - 1:,} more rows'}."
    error = FarValueError(
        f"{name} has {value!r} at row {row}, {describe_column(column, names)}, far from all its other "
        f"values.{more if len(rows) > 1 else ''} If that stands for no reading, make it NaN, as "
        f"read_log(missing=[{value!r}]) does; a prediction needs such an input filled. If it is real, pass "
        "a Record with allow_far=True."
    )
    error.row = row
    error.label = names[column] if names else name
    error.value = value
    raise error


def _distance(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    return np.maximum(low - values, values - high)


def _codes(signal: Floats, seen: Floats | None = None) -> Ints:
    """The rows that hold a well-known code, clear of the other values and of the range `seen`."""
    rows = np.flatnonzero(np.abs(signal) >= SMALLEST_CODE)
    large = signal[rows]
    gaps = np.select(
        [np.isin(large, _SURE_CODES), np.isin(large, _FULL_SCALES), np.abs(large) >= HUGE],
        [SURE_GAP, FULL_SCALE_GAP, HUGE_GAP],
    )
    rows, codes, gaps = rows[gaps > 0], large[gaps > 0], gaps[gaps > 0]
    if not len(rows):
        return rows
    others = np.r_[np.delete(signal, rows), () if seen is None else seen]
    others = others[~np.isnan(others)]
    if not len(others):
        return rows[:0]
    low, high = others.min(), others.max()
    distance = _distance(codes, low, high)
    # The second test spares a signal that works near the code, such as 999 hPa among values near 1013.
    clear = (distance / gaps > high - low) & (distance > np.abs(codes) / 2)
    if seen is None:
        # Pulses from zero, or a level that is held for long, are a test signal.
        full = gaps == FULL_SCALE_GAP
        if low == high == 0 or full.sum() > len(others) / 3:
            clear &= ~full
    if low == high == 0 and seen is None and np.ptp(codes) > 0:
        clear &= gaps != HUGE_GAP  # a quantity whose unit makes it huge, such as a density of particles
    return rows[clear]


def _far_gap(extent: Floats, central: float) -> Floats:
    """Noise with heavy tails leaves wide gaps by itself. A signal that never moves gives no measure."""
    tail = np.minimum(extent, HEAVIEST_TAIL * central) / central if central > 0 else HEAVIEST_TAIL
    return np.where(extent > 0, LONE_GAP * tail * extent, np.inf)


def _are_few(values: Floats, rows: int) -> bool:
    return len(values) <= FEW or (len(values) <= max(SHORT_SHARE * rows, 4 * FEW) and len(set(values)) <= 2)


def _lone_groups(signal: Floats) -> Iterator[Ints]:
    """The rows beyond each far gap in the sorted values, where those are few."""
    ordered = np.sort(signal[~np.isnan(signal)])
    count = len(ordered)
    if count <= LEAST_OTHERS:
        return
    ends = min(max(int(SHORT_SHARE * count), 4 * FEW), count // 4)
    low, high = ordered[ends], ordered[-ends - 1]
    tails = np.r_[ordered[:ends], ordered[-ends:]]
    tails = tails[np.argsort(_distance(tails, low, high), kind="stable")]
    # The range of all values that are nearer to the middle than each one.
    lows = np.minimum.accumulate(np.r_[low, tails[:-1]])
    highs = np.maximum.accumulate(np.r_[high, tails[:-1]])
    for at in np.flatnonzero(_distance(tails, lows, highs) > LONE_GAP * (highs - lows)):
        others = ordered[np.searchsorted(ordered, lows[at]) : np.searchsorted(ordered, highs[at], "right")]
        central = others[-1 - len(others) // 20] - others[len(others) // 20]
        gap = _far_gap(highs[at] - lows[at], central)
        if _distance(tails[at], lows[at], highs[at]) > gap and _are_few(tails[at:], count):
            yield np.flatnonzero(_distance(signal, lows[at], highs[at]) > 0)


def _fills_a_row(rows: Ints, signal: Floats, others: Floats) -> bool:
    """A logger writes one code in every column. Zeros in the first rows are a plant at rest."""
    at_rest = (rows == np.arange(len(rows))) & (signal[rows] == 0)
    return bool((others[rows] == signal[rows, None])[~at_rest].any())


def _follow_an_event(rows: Ints, others: Floats, delay: int) -> Flags:
    """Whether another signal leaves its usual level at each of `rows`, or up to `delay` rows before."""
    deviation = np.abs(others - np.nanmedian(others, axis=0))
    # Five times the 90th percentile is 8 standard deviations of Gaussian noise.
    events = np.flatnonzero((deviation > 5 * np.nanquantile(deviation, 0.9, axis=0)).any(axis=1))
    return np.searchsorted(events, rows, "right") > np.searchsorted(events, rows - delay)


def _is_the_test(rows: Ints, signal: Floats, Y: Floats) -> bool:
    """Whether the far `rows` of an input are an impulse, or the samples before a step."""
    others = np.delete(signal, rows)
    others = others[~np.isnan(others)]
    idle = np.std(np.diff(others)) > 0.5 * np.std(others)  # or excited by white noise
    if idle and rows[-1] == len(rows) - 1 and np.abs(signal[rows]).max() <= np.abs(others).max():
        return True
    # In a train of pulses, each is followed by far more movement than went before it.
    starts = rows[(np.diff(rows, prepend=-2) > 1) & (rows >= LEAST_OTHERS)]
    answers = [
        _extent(Y[row - 1 : row + LEAST_OTHERS]) > 4 * _extent(Y[row - LEAST_OTHERS : row]) for row in starts
    ]
    if idle and answers and np.all(answers, axis=0).any():
        return True
    # The plant rests before the event, or if that comes early, settles after it.
    quiet = Y[: rows[0]] if rows[0] >= len(Y) / 10 else Y[-(len(Y) // 4) :]
    return bool((_extent(Y) > (2 if idle else 10) * _extent(quiet)).any())


def _extent(Y: Floats) -> Floats:
    return np.fmax.reduce(Y) - np.fmin.reduce(Y)
