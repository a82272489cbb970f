"""A CasADi function as C, with a header for those who have never seen CasADi."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..data.arrays import Floats, Names
from ..data.signals import Signals
from .recorded_measurements import UNSTABLE

MARK = "/* Written by ivnn-sysid export. */"

HEADER = """{mark}
/*
 * A model's prediction, with a band that holds {coverage:g}% of the measurements. It needs only the math
 * library, allocates nothing, and keeps no state of its own. Do not compile it with -ffast-math.
 *
 *     static double state[{NAME}_STATES];
 *     {name}_start(state);
 *     every sample:  {name}_step(state, u, y, y_lower, y_upper);
 *
 * {name}_start {start}
 * A state from Python, model.stream(...).state, serves as well.
 *
 * {name}_step takes this sample's inputs u, gives this sample's outputs, and advances the state. The inputs
 * are held until the next sample. With no measurements, that is a free run.
 * It uses about {stack:,} kB of stack.
 *
 * If the run diverges, the outputs become huge, and then NaN. An input that is NaN or infinite makes them
 * NaN at once. They stay NaN until the state is set again.
 */
#ifndef {guard}
#define {guard}

#ifdef {NAME}_STATES
#error "Another exported model has the prefix {NAME}. Export one of the two under another file name."
#endif

#define {NAME}_STATES {states}
#define {NAME}_SAMPLE_TIME {dt!r} /* in seconds; 0 if the log did not say */

/* The order of u. The band was measured only between these lows and highs. */
#define {NAME}_INPUTS {m}
#define {NAME}_INPUT_NAMES {input_names}
#define {NAME}_INPUT_UNITS {input_units}
#define {NAME}_INPUT_LOWS {lows}
#define {NAME}_INPUT_HIGHS {highs}

/* The order of y, y_lower and y_upper. */
#define {NAME}_OUTPUTS {p}
#define {NAME}_OUTPUT_NAMES {output_names}
#define {NAME}_OUTPUT_UNITS {output_units}

#ifdef __cplusplus
extern "C" {{
#endif

void {name}_start(double *state);
void {name}_step(double *state, const double *u, double *y, double *y_lower, double *y_upper);
{measuring}
#ifdef __cplusplus
}}
#endif
#endif
"""

MEASURE_HEADER = """
/*
 * After {name}_step, this takes in that sample's measurements, with NAN for none. The next band is then one
 * step ahead. It returns the sum of the flags below.
 * A false alarm comes at most once in {every:,.0f} samples.
 */
int {name}_measure(double *state, const double *measured);

#define {NAME}_OUTSIDE 1      /* A measurement lies outside its band, as some must. */
#define {NAME}_EXTRAPOLATED 2 /* The inputs or the outputs are unlike those of the training log. */
#define {NAME}_ALARM 4        /* The plant has changed. This is set once, when the alarm is raised. */
#define {NAME}_ALARM_ACTIVE 8 /* The last alarm still stands. */
"""

MEASURE_SOURCE = """
int {name}_measure(double *state, const double *measured) {{
  const double *arguments[{arguments}];
  double *results[{results}], next[{states}], work[{work}], flags[4];
  int i, sum = 0;
  arguments[0] = state, arguments[1] = measured;
  results[0] = next;
  for (i = 0; i < 4; ++i) results[i + 1] = flags + i;
  {function}(arguments, results, 0, work, 0);
  for (i = 0; i < {states}; ++i) state[i] = next[i];
  for (i = 0; i < 4; ++i) sum |= (flags[i] > 0) << i;
  return sum;
}}
"""

SOURCE = """{mark}
#ifdef __GNUC__ /* CasADi gives each function the same parameters, whether it needs them or not. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
#include <math.h>

/* Most of a step goes into tanh, which the math library takes far longer over than exp. */
static inline double quick_tanh(double x) {{ return fabs(x) < 0.01 ? tanh(x) : 1 - 2 / (exp(2 * x) + 1); }}

{generated}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

#ifdef __cplusplus
extern "C" {{
#endif

static const double first_state[{states}] = {first};

void {name}_start(double *state) {{
  int i;
  for (i = 0; i < {states}; ++i) state[i] = first_state[i];
}}

void {name}_step(double *state, const double *u, double *y, double *y_lower, double *y_upper) {{
  const double *arguments[{arguments}];
  double *results[{results}], next[{states}], work[{work}];
  int i;
  arguments[0] = state, arguments[1] = u;
  results[0] = next, results[1] = y, results[2] = y_lower, results[3] = y_upper;
  {function}(arguments, results, 0, work, 0);
  for (i = 0; i < {states}; ++i) state[i] = next[i];
}}
{measuring}
#ifdef __cplusplus
}}
#endif
"""


def identifier(stem: str) -> str:
    """The prefix of the C names, from that of the file. A character outside ASCII becomes its code point.

    Each name has a suffix, so a keyword or a function of the math library is a sound prefix.
    """
    composed = unicodedata.normalize("NFC", stem)  # as typed, however the file system spells it
    spelled = "".join(letter if letter.isascii() else f" u{ord(letter):04x} " for letter in composed)
    name = "_".join(re.findall("[A-Za-z0-9]+", spelled))
    usable = name[:1].isalpha() and name != "va"  # va_start is C's own
    return name if usable else f"model_{name}".rstrip("_")


@dataclass(frozen=True)
class CModel:
    """All that the C says. `step` and `measure` are CasADi functions, and an unstable plant has no `measure`.

    `start` says where the state `first` stands. `ranges` are (2, inputs). `every` is the false alarms'
    period.
    """

    name: str
    step: Any
    measure: Any
    every: float
    first: Floats
    start: str
    outputs: Signals
    inputs: Signals
    ranges: Floats
    dt: float | None
    coverage: float

    @property
    def _functions(self) -> list[Any]:
        return [self.step] if self.measure is None else [self.step, self.measure]

    def _call(self, function: Any) -> dict[str, Any]:
        return {
            "name": self.name,
            "states": len(self.first),
            "function": function.name(),
            "arguments": function.sz_arg(),
            "results": function.sz_res(),
            "work": function.sz_w() + 1,
        }

    @cached_property
    def source(self) -> str:
        import casadi

        generator = casadi.CodeGenerator(
            self.step.name(), {"avoid_stack": True}
        )  # the stack holds only `work`
        for function in self._functions:
            generator.add(function)
        return SOURCE.format(
            **self._call(self.step),
            mark=MARK,
            generated=generator.dump().replace("=tanh(", "=quick_tanh("),
            first=_numbers(self.first, "\n  "),
            measuring="" if self.measure is None else MEASURE_SOURCE.format(**self._call(self.measure)),
        )

    @property
    def header(self) -> str:
        names = {"name": self.name, "NAME": self.name.upper()}
        if self.measure is None:
            measuring = f"\n/* There is no {self.name}_measure.\n * {UNSTABLE} */\n"
        else:
            measuring = MEASURE_HEADER.format(**names, every=self.every)
        lows, highs = self.ranges
        stack_bytes = 8 * (len(self.first) + max(function.sz_w() for function in self._functions))
        return HEADER.format(
            **names,
            mark=MARK,
            states=len(self.first),
            # With a guard by name alone, another model of that name would silently get the first one's sizes.
            guard=f"IVNN_{self.name.upper()}_{zlib.crc32(self.source.encode()):08X}_H",
            coverage=100 * self.coverage,
            start=self.start,
            dt=float(self.dt or 0),
            stack=1 + stack_bytes // 1000,
            m=len(self.inputs),
            input_names=_strings(self.inputs.names),
            input_units=_strings(self.inputs.units),
            lows=_numbers(lows, " "),
            highs=_numbers(highs, " "),
            p=len(self.outputs),
            output_names=_strings(self.outputs.names),
            output_units=_strings(self.outputs.units),
            measuring=measuring,
        )


def _numbers(values: Floats, space: str) -> str:
    # A member that has diverged keeps a state that is not finite.
    texts = (repr(value).replace("nan", "NAN").replace("inf", "INFINITY") for value in values.tolist())
    return "{" + f",{space}".join(texts) + "}"


def _strings(texts: Names) -> str:
    """An array of C string literals. Quotes, line breaks and trigraphs in a user's names are escaped."""

    def escaped(character: str) -> str:
        plain = character.isprintable() and character not in '"\\?'
        return character if plain else "".join(f"\\{byte:03o}" for byte in character.encode(errors="replace"))

    literals = ['"' + "".join(map(escaped, text)) + '"' for text in texts]
    return "{" + ", ".join(literals) + "}"
