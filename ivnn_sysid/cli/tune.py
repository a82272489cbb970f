"""``ivnn-sysid tune``: from a model to a controller's settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..design.tuning.tuner import Request
from ..predictor import IntervalPredictor
from .fit import listed, save_report


@dataclass(frozen=True)
class Wishes:
    """The arguments for `tune` and for `Tuning.settings`, checked as far as they can be before a long fit."""

    tune: dict[str, Any]
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, kind: str, ms: float, noise_gain: str | None, pairs: str, at: list[str] | None, form: str,
        pv_span: str | None, output_span: str | None, minutes: bool,
    ) -> "Wishes":  # fmt: skip
        Request.of(kind, ms, None)
        if (pv_span is None) != (output_span is None):
            raise ValueError(
                "Give both --pv-span and --output-span. The second is 100 for a signal in percent."
            )
        tune = {
            "kind": kind,
            "ms": ms,
            "noise_gain": _sizes(noise_gain, "--noise-gain"),
            "pairs": _pairs(pairs),
            "at": [_numbers(point, "--at") for point in at] if at else None,
        }
        settings = {
            "form": form,
            "pv_span": _sizes(pv_span, "--pv-span"),
            "output_span": _sizes(output_span, "--output-span"),
            "time_unit": "min" if minutes else "s",
        }
        return cls(tune, settings)


def run_tune(
    model: IntervalPredictor, wishes: Wishes, report: Path | None, say: Callable[[str], None]
) -> None:
    say("Tuning.")
    tuning = model.tune(**wishes.tune)
    settings = tuning.settings(**wishes.settings)
    say("\n".join(["", tuning.heading, "", repr(settings), "", repr(tuning.margins), *tuning.remarks]))
    save_report(model, report, say, tuning=tuning, settings=settings)


def _numbers(text: str, option: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} takes a number, or several with commas between, not {text!r}.") from None


def _sizes(text: str | None, option: str) -> list[float] | None:
    if text is None:
        return None
    sizes = _numbers(text, option)
    if not all(size > 0 for size in sizes):
        raise ValueError(f"{option} must be above zero, not {text}.")
    return sizes


def _pairs(text: str) -> list[tuple[str, str]] | None:
    pairs = [pair.partition("=") for pair in listed(text)]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError(f"--pairs takes OUTPUT=INPUT for each loop, with commas between, not {text!r}.")
    return [(output.strip(), input_.strip()) for output, _, input_ in pairs] or None
