"""``ivnn-sysid tune``: from a model to a controller's settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.arrays import Names
from ..data.channels import Channels
from ..data.record import counted
from ..data.signals import Signals
from ..design.tuning.pairing import read_pairs
from ..design.tuning.tuner import Request
from ..logs import find_column
from ..predictor import IntervalPredictor
from .fit import listed, save_report
from .reading import with_options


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
            "series": form == "series",
            "at": [_numbers(point, "--at") for point in at] if at else None,
        }
        settings = {
            "form": form,
            "pv_span": _sizes(pv_span, "--pv-span"),
            "output_span": _sizes(output_span, "--output-span"),
            "time_unit": "min" if minutes else "s",
        }
        return cls(tune, settings)

    def matched_to(self, channels: Channels) -> "Wishes":
        """With the pairs' names in full. Refuses what does not suit these `channels`."""
        outputs, inputs = Signals.of(channels)
        pairs = self.tune["pairs"]
        if not channels.n_inputs:
            raise ValueError("A series with no input cannot be controlled.")
        if pairs is not None:
            pairs = [(_in_full(y, outputs.names), _in_full(u, inputs.names)) for y, u in pairs]
            read_pairs(pairs, outputs, inputs)
        elif len(outputs) != len(inputs):
            raise ValueError(
                f"The plant has {counted(len(outputs), 'output')} and {counted(len(inputs), 'input')} "
                "that moved. Give --pairs OUTPUT=INPUT for each loop."
            )
        loops = len(pairs or outputs)
        for option, sizes in (
            ("--noise-gain", self.tune["noise_gain"]),
            ("--pv-span", self.settings["pv_span"]),
            ("--output-span", self.settings["output_span"]),
        ):
            if sizes is not None and len(sizes) not in (1, loops):
                raise ValueError(f"{option} has {len(sizes)} numbers for {counted(loops, 'loop')}.")
        if any(len(point) not in (len(inputs), channels.n_inputs) for point in self.tune["at"] or ()):
            raise ValueError(
                f"--at takes one number for each of {list(inputs.names)}. Repeat it for more points."
            )
        if self.settings["time_unit"] == "min" and channels.dt is None:
            raise ValueError("--minutes needs the sample time. Fit a log with a time column, or with --dt.")
        return replace(self, tune=self.tune | {"pairs": pairs})


def run_tune(
    model: IntervalPredictor, wishes: Wishes, report: Path | None, say: Callable[[str], None]
) -> None:
    wishes = wishes.matched_to(model.channels_)
    say("Tuning.")
    tuning = model.tune(**wishes.tune)
    settings = tuning.settings(**wishes.settings)
    remarks = map(with_options, tuning.remarks)
    say("\n".join(["", tuning.heading, "", repr(settings), "", repr(tuning.margins), *remarks]))
    save_report(model, report, say, tuning=tuning, settings=settings)


def _in_full(name: str, names: Names) -> str:
    """As for --inputs, a name may lack its unit. Positions are not taken: the model has its own."""
    found = None if name.lstrip("-").isdecimal() else find_column(names, name)
    return name if found is None else names[found]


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
