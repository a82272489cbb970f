"""The ``ivnn-sysid`` command.

Each command imports its work when it runs, so that ``--help`` does not wait for the numerical libraries.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from .destinations import check_destinations, check_image_format
from .own_files import BAND, C_FILE, FMU_FILE, MODEL, PLOT, REPORT
from .reading import Reading, missing_codes, with_options

INTERRUPTED = 130  # what a shell reports after Ctrl-C


class _Commands(TyperGroup):
    """Errors arise both in reading the arguments and in the work."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with _errors_in_one_line():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with _errors_in_one_line(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"Warning: {message}")
            return super().invoke(ctx)


app = typer.Typer(cls=_Commands, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Effort(StrEnum):
    quick = "quick"
    normal = "normal"
    thorough = "thorough"


class ControllerKind(StrEnum):
    PI = "PI"
    PID = "PID"
    PD = "PD"


class Form(StrEnum):
    standard = "standard"
    parallel = "parallel"
    series = "series"


class DemoName(StrEnum):
    simulated = "simulated"
    tanks = "tanks"
    sofc = "sofc"


@app.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    """Prediction bands for dynamic models that hold in free run."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _option(metavar: str, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **settings)


Time = Annotated[str | None, _option("COLUMN", "The time column, if it is not found by itself.")]
NoTime = Annotated[bool, typer.Option("--no-time", help="Take the rows as evenly spaced.")]
SampleTime = Annotated[
    float | None, _option("SECONDS", "Average to this sample time. With no time column, the rows' spacing.")
]
TimeUnit = Annotated[str | None, _option("UNIT", "Of the time column: ns, us, ms, s, min, h or d.")]
Decimal = Annotated[str | None, _option("MARK", "'.' or ',': settles numbers like 1,234.")]
DayFirst = Annotated[bool | None, typer.Option("--dayfirst/--monthfirst", help="Settles 01/02/2024.")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]
Encoding = Annotated[str | None, _option("NAME", "For text that is neither Unicode nor Windows-1252.")]
Groups = Annotated[str | None, _option("COLUMN", "The column that tells the runs in a log apart.")]
Missing = Annotated[
    list[str] | None, _option("CODE", "A value that means no reading, such as -9999. Repeatable.")
]
AllowFar = Annotated[bool, typer.Option("--allow-far", help="Take values far from all others as real.")]
Force = Annotated[bool, typer.Option("--force", help="Let an output replace a file of another kind.")]


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise typer.BadParameter(f"{value:g} is not a share above 0 and at most 1, such as 0.95.")
    return value


@app.command()
def fit(
    logs: Annotated[list[Path], typer.Argument(help="The logs.", exists=True, dir_okay=False)],
    inputs: Annotated[str, _option("A,B", "The input columns; '' for a series with no input.")],
    outputs: Annotated[str, _option("Y,Z", "The output columns.")],
    model: Annotated[Path, _option("MODEL", "Where to save the model.", "-o", "--out")],
    coverage: Annotated[float, _option("SHARE", "What the band should hold.", callback=_share)] = 0.95,
    report: Annotated[Path | None, _option("FILE.html", "Also write the validation report.")] = None,
    effort: Annotated[Effort, typer.Option(help="How long to search for the model.")] = Effort.normal,
    reference: Annotated[str, _option("R,S", "Under feedback: the set points or test signals.")] = "",
    open_loop: Annotated[bool, typer.Option("--open-loop", help="No controller set the inputs.")] = False,
    time: Time = None,
    no_time: NoTime = False,
    dt: SampleTime = None,
    time_unit: TimeUnit = None,
    decimal: Decimal = None,
    dayfirst: DayFirst = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    groups: Groups = None,
    missing: Missing = None,
    allow_far: AllowFar = False,
    force: Force = False,
) -> None:
    """Fit a model with its band to one or more logs, and save it.

    A log is CSV, TSV, plain text, xlsx, Parquet or a MATLAB file. Several logs are separate experiments, at
    one sample time. Columns go by name, or by position from 0. The same command gives the same model.
    """
    reading = Reading(
        time,
        no_time,
        dt,
        time_unit,
        decimal,
        dayfirst,
        sheet,
        encoding,
        groups,
        missing_codes(missing),
        allow_far,
    )
    check_destinations([(model, MODEL), (report, REPORT)], logs, force)
    from .fit import run_fit, save_report

    settings = {"coverage": coverage, "effort": effort.value, "feedback": False if open_loop else "auto"}
    fitted = run_fit(logs, inputs, outputs, reference, reading, settings, model, say=typer.echo)
    save_report(fitted, report, typer.echo)


@app.command()
def tune(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG_OR_MODEL...", help="Logs, or one file saved by fit.", exists=True, dir_okay=False
        ),
    ],
    inputs: Annotated[str | None, _option("A,B", "A log's input columns.")] = None,
    outputs: Annotated[str | None, _option("Y,Z", "A log's output columns.")] = None,
    kind: Annotated[
        ControllerKind, typer.Option(case_sensitive=False, help="The controller.")
    ] = ControllerKind.PI,
    ms: Annotated[float, _option("PEAK", "The most sensitivity: 1.2 is calm, and 2 is quick.")] = 1.6,
    form: Annotated[
        Form, typer.Option(case_sensitive=False, help="The controller's equation.")
    ] = Form.standard,
    pv_span: Annotated[str | None, _option("WIDTH", "Of the transmitter's range, for gains in %/%.")] = None,
    output_span: Annotated[str | None, _option("WIDTH", "Of the actuator's range.")] = None,
    minutes: Annotated[bool, typer.Option("--minutes", help="Give the settings' times in minutes.")] = False,
    noise_gain: Annotated[str | None, _option("GAIN", "The most gain at high frequency.")] = None,
    pairs: Annotated[str, _option("Y=A,Z=B", "Each controlled output's input.")] = "",
    at: Annotated[list[str] | None, _option("U", "Tune for these inputs only. Repeatable.")] = None,
    report: Annotated[Path | None, _option("FILE.html", "Also write the report.")] = None,
    model: Annotated[Path | None, _option("MODEL", "Also save the model of a log.", "-o", "--out")] = None,
    effort: Annotated[Effort, typer.Option(help="How long to search for the model.")] = Effort.normal,
    reference: Annotated[str, _option("R,S", "Under feedback: the set points or test signals.")] = "",
    open_loop: Annotated[bool, typer.Option("--open-loop", help="No controller set the inputs.")] = False,
    time: Time = None,
    no_time: NoTime = False,
    dt: SampleTime = None,
    time_unit: TimeUnit = None,
    decimal: Decimal = None,
    dayfirst: DayFirst = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    groups: Groups = None,
    missing: Missing = None,
    allow_far: AllowFar = False,
    force: Force = False,
) -> None:
    """Give PID settings that are safe on the plants that a log allows.

    One controller holds over the logged range. A log needs --inputs and --outputs, and is read as by fit.
    """
    codes = missing_codes(missing)
    reading = Reading(
        time, no_time, dt, time_unit, decimal, dayfirst, sheet, encoding, groups, codes, allow_far
    )
    check_destinations([(model, MODEL), (report, REPORT)], sources, force)
    from .fit import run_fit
    from .predict import load_predictor
    from .tune import Wishes, run_tune

    wishes = Wishes.of(kind.value, ms, noise_gain, pairs, at, form.value, pv_span, output_span, minutes)
    if any(map(MODEL.matches, sources)):
        for_logs = inputs or outputs or reference or model or open_loop or effort != Effort.normal
        if len(sources) > 1 or for_logs or reading != Reading():
            raise ValueError(
                "A saved model is tuned as it is. Give no log beside it, and no option for reading or "
                "fitting one."
            )
        fitted = load_predictor(sources[0])
    elif inputs is None or outputs is None:
        columns = reading.columns(sources[0])
        raise ValueError(f"Name the log's --inputs and --outputs. {sources[0]} has the columns {columns}.")
    else:
        settings = {"effort": effort.value, "feedback": False if open_loop else "auto"}
        fitted = run_fit(
            sources, inputs, outputs, reference, reading, settings, model, typer.echo, wishes.matched_to
        )
    run_tune(fitted, wishes, report, say=typer.echo)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A file saved by fit.", exists=True, dir_okay=False)],
    log: Annotated[Path, typer.Argument(help="The log to predict.", exists=True, dir_okay=False)],
    table: Annotated[Path, _option("BAND.csv", "Where to save the band.", "-o", "--out")],
    horizon: Annotated[int | None, _option("K", "Predict from measurements K samples old.", min=1)] = None,
    warmup: Annotated[int | None, _option("N", "Run free after N measured samples.", min=0)] = None,
    plot: Annotated[Path | None, _option("FILE.png", "Also draw the band.")] = None,
    time: Time = None,
    no_time: NoTime = False,
    dt: SampleTime = None,
    time_unit: TimeUnit = None,
    decimal: Decimal = None,
    dayfirst: DayFirst = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    groups: Groups = None,
    missing: Missing = None,
    allow_far: AllowFar = False,
    force: Force = False,
) -> None:
    """Predict a band for the inputs in a log.

    The model knows which columns to read. By default it runs free after a short warm-up, and prints the
    coverage of the log's outputs. With no outputs, it starts at the steady state of the first input.
    """
    if horizon is not None and warmup is not None:
        raise ValueError("Give --warmup for a free run or --horizon for rolling prediction, not both.")
    reading = Reading(
        time,
        no_time,
        dt,
        time_unit,
        decimal,
        dayfirst,
        sheet,
        encoding,
        groups,
        missing_codes(missing),
        allow_far,
    )
    check_destinations([(table, BAND), (plot, PLOT)], [model, log], force)
    if plot is not None:
        check_image_format(plot)
    from .predict import run_predict

    run_predict(model, log, reading, horizon, warmup, table, plot, say=typer.echo)


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A file saved by fit.", exists=True, dir_okay=False)],
    source: Annotated[
        Path,
        _option(
            "FILE", "Where to save it: a .c file, whose header goes beside it, or an .fmu.", "-o", "--out"
        ),
    ],
    start: Annotated[
        Path | None, _option("LOG", "Start where this log ends, not at rest.", exists=True, dir_okay=False)
    ] = None,
    false_alarm_every: Annotated[
        float, _option("SAMPLES", "The least mean time between the C's false alarms.")
    ] = 100_000,
    force: Force = False,
) -> None:
    """Write the model and its band as C, with no dependency and no allocation, or as an FMI 2.0 unit.

    The C's header says how to start it, step it and give it measurements. The C needs the extra 'casadi',
    and the FMU the extra 'fmu'.
    """
    destinations = {
        ".c": [(source, C_FILE), (source.with_suffix(".h"), C_FILE)],
        ".fmu": [(source, FMU_FILE)],
    }
    if source.suffix not in destinations:
        raise ValueError(f"Cannot save {source}: end its name with .c or .fmu.")
    read = [model] if start is None else [model, start]
    check_destinations(destinations[source.suffix], read, force)
    from .export import run_export

    run_export(model, source, start, false_alarm_every, say=typer.echo)


@app.command()
def demo(
    name: Annotated[DemoName, typer.Argument(help="The record to use.")] = DemoName.simulated,
    plot: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the plot.")] = Path("demo.png"),
    force: Force = False,
) -> None:
    """Fit a band, then score and plot it on new data.

    'simulated' is a two-tank plant, and needs no network. 'tanks' is the measured cascaded tanks benchmark,
    which is read from the folder in IVNN_SYSID_DATA, or else downloaded once. 'sofc' is a simulated
    fuel-cell stack, and adds bounds on power and the safe current.

    The first run compiles the models, so it takes longer than later ones.
    """
    check_destinations([(plot, PLOT)], [], force)
    check_image_format(plot)
    from .demo import run_demo

    run_demo(name, plot, say=typer.echo)


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, BrokenPipeError):  # Typer ends these quietly
        raise
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ValueError, ImportError) as error:
        _fail(with_options(str(error)))
    except KeyboardInterrupt:
        _fail("Interrupted.", INTERRUPTED)
    except Exception as error:
        _fail(f"Unexpected {type(error).__name__}: {error}")


def _fail(message: str, status: int = 1) -> NoReturn:
    _tell(f"Error: {message}")
    raise typer.Exit(status)


def _tell(message: str) -> None:
    typer.echo(" ".join(message.splitlines()), err=True)
