"""The exported C as an FMI 2.0 co-simulation unit. `fmu.c` has the standard's functions."""

import shutil
import subprocess
import uuid
import zipfile
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..data.arrays import Flags, Floats
from ..data.files import written_whole
from .c_source import CModel

MARK = "ivnn-sysid export"
COMPILERS = ("cc", "gcc", "clang")
SOURCES = ("model.c", "fmu.c")

UNIT_HEADER = """#include "model.h"

#define UNIT_GUID "{guid}"
#define UNIT_START {name}_start
#define UNIT_STEP {name}_step
#define UNIT_STATES {NAME}_STATES
#define UNIT_INPUTS {NAME}_INPUTS
#define UNIT_OUTPUTS {NAME}_OUTPUTS
#define UNIT_SAMPLE_TIME {dt!r}
#define UNIT_FIRST_INPUTS {{{first_inputs}}}
#define UNIT_SETTLING_STEPS {settling_steps}
#define UNIT_PLANT_FIRST {plant.start}
#define UNIT_PLANT_STOP {plant.stop}
"""


@dataclass(frozen=True)
class Unit:
    """The `model`, whose first state stands under `first_inputs`. The `direct` inputs act at once.

    From other first inputs, the entries `plant` of the state come to rest in `settling_steps`. With none, the
    first state holds for any.
    """

    model: CModel
    first_inputs: Floats
    direct: Flags
    plant: slice
    settling_steps: int

    @property
    def dt(self) -> float:
        return float(self.model.dt or 1)

    @cached_property
    def guid(self) -> str:
        return f"{{{uuid.uuid5(uuid.NAMESPACE_OID, self.model.header)}}}"

    @property
    def files(self) -> dict[str, str]:
        header = UNIT_HEADER.format(
            guid=self.guid,
            name=self.model.name,
            NAME=self.model.name.upper(),
            dt=self.dt,
            first_inputs=", ".join(map(repr, [*self.first_inputs.tolist(), 0.0])),
            settling_steps=self.settling_steps,
            plant=self.plant,
        )
        return {
            "modelDescription.xml": self._description(),
            "sources/model.c": self.model.source,
            "sources/model.h": self.model.header,
            "sources/unit.h": header,
            "sources/fmu.c": Path(__file__).with_suffix(".c").read_text(encoding="utf-8"),
        }

    def _description(self) -> str:
        model = self.model
        root = Element("fmiModelDescription", fmiVersion="2.0", modelName=model.name, guid=self.guid)
        root.set(
            "description", f"A free run with a {100 * model.coverage:g}% band, sampled every {self.dt:g} s"
        )
        root.set("generationTool", MARK)
        abilities = "canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate"
        co_simulation = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"))
        co_simulation.set("modelIdentifier", model.name)
        co_simulation.set("canNotUseMemoryManagementFunctions", "true")
        sources = SubElement(co_simulation, "SourceFiles")
        for name in SOURCES:
            SubElement(sources, "File", name=name)

        names = [
            *model.inputs.names,
            *(name + end for end in ("", "_lower", "_upper") for name in model.outputs.names),
        ]
        units = [_printable(unit) for unit in (*model.inputs.units, *3 * model.outputs.units)]
        if any(units):
            definitions = SubElement(root, "UnitDefinitions")
            for unit in filter(None, dict.fromkeys(units)):
                SubElement(definitions, "Unit", name=unit)
        SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(self.dt))

        variables = SubElement(root, "ModelVariables")
        m = len(model.inputs)
        for index, (name, unit) in enumerate(zip(_distinct(names), units, strict=True)):
            variable = SubElement(variables, "ScalarVariable", name=name, valueReference=str(index))
            variable.set("causality", "input" if index < m else "output")
            value = SubElement(variable, "Real", {"unit": unit} if unit else {})
            if index < m:
                value.set("start", repr(float(self.first_inputs[index])))

        structure = SubElement(root, "ModelStructure")
        for part, all_act in (("Outputs", False), ("InitialUnknowns", bool(self.settling_steps))):
            acting = " ".join(str(k + 1) for k in range(m) if all_act or self.direct[k])
            unknowns = SubElement(structure, part)
            for index in range(m, len(names)):
                SubElement(unknowns, "Unknown", index=str(index + 1), dependencies=acting)
        indent(root)
        return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode")


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _distinct(names: list[str]) -> list[str]:
    distinct: list[str] = []
    for name in map(_printable, names):
        while name in distinct:
            name += "_"
        distinct.append(name)
    return distinct


def require_fmpy() -> None:
    if find_spec("fmpy") is None:
        raise ImportError("An FMU needs FMPy: pip install 'ivnn-sysid[fmu]'.")


def write_fmu(unit: Unit, path: Path) -> str | None:
    """Return the platform of its binary, or None if there is no C compiler."""
    import fmpy
    from fmpy.validation import validate_fmu

    compiler = next(filter(None, map(shutil.which, COMPILERS)), None)
    with TemporaryDirectory() as scratch, written_whole(path) as draft:
        folder = Path(scratch)
        (folder / "sources").mkdir()
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.comment = MARK.encode()
            for name, text in unit.files.items():
                (folder / name).write_text(text, encoding="utf-8")
                archive.write(folder / name, name)
            if compiler is not None:
                binary = unit.model.name + fmpy.sharedLibraryExtension
                headers = Path(fmpy.__file__).with_name("c-code")
                command = [compiler, "-O1", "-shared", "-fPIC", f"-I{headers}", *SOURCES, "-o", binary, "-lm"]
                done = subprocess.run(
                    command, cwd=folder / "sources", capture_output=True, text=True, check=False
                )
                if done.returncode:
                    raise OSError(f"{compiler} could not build the FMU's binary:\n{done.stderr[-2000:]}")
                archive.write(folder / "sources" / binary, f"binaries/{fmpy.platform}/{binary}")
        if problems := validate_fmu(str(draft)):
            raise ValueError(f"The FMU is not valid: {' '.join(problems)}")
    return None if compiler is None else str(fmpy.platform)
