"""DeustoTech's measured fuel cells. They state no licence, so they are neither shipped nor downloaded."""

import pandas as pd

from ..data import Record
from .folder import DATA_VARIABLE, data_folder

CELL_FLOWS = [f"{gas}_tar" for gas in ("H2O", "CH4", "CO2", "H2", "CO", "N2", "Air")]
STACK_FLOWS = [f"{gas}_tar" for gas in ("Air_01", "H2", "CO2", "CO", "Air_02", "CH4", "N2")]
STACK_TEMPERATURES = [f"T{sensor}" for sensor in range(1, 11)]


def load_sofc_cell() -> Record:
    """One measured solid oxide cell, from ``sofc/cell_dynamic.csv`` in the folder ``IVNN_SYSID_DATA``.

    The inputs are the current ``i_act2`` and the set points ``*_tar`` of seven gas flows. The output is the
    voltage ``V_act``. The source states no units; amperes and volts are inferred.

    Returns
    -------
    Record
        Samples 120 s apart. Its ``groups`` number the 25 unbroken segments.

    Raises
    ------
    FileNotFoundError
        If the variable is not set, or the file is not there.
    ValueError
        If the file holds something else.

    Examples
    --------
    >>> load_sofc_cell().X.shape  # doctest: +SKIP
    (10109, 8)
    """
    return _read("sofc/cell_dynamic.csv", ["i_act2", *CELL_FLOWS], "V_act", "segment", dt=120.0)


def load_sofc_stack() -> Record:
    """A measured solid oxide stack, from ``sofc/stack_iv_sweeps.csv`` in the folder ``IVNN_SYSID_DATA``.

    The inputs are the current ``I153``, the temperatures ``T1`` to ``T10`` and the set points ``*_tar`` of
    seven gas flows. The output is the voltage ``U153``. The errors are those of `load_sofc_cell`.

    Returns
    -------
    Record
        Its ``groups`` number the 30 ramps of the current. The logger's steps are 2 to 4 s with few
        exceptions; the rows are kept as they are, and ``dt`` is the usual 3 s.

    Examples
    --------
    >>> load_sofc_stack().X.shape  # doctest: +SKIP
    (10458, 18)
    """
    inputs = ["I153", *STACK_TEMPERATURES, *STACK_FLOWS]
    return _read("sofc/stack_iv_sweeps.csv", inputs, "U153", "run", dt=3.0)


def _read(name: str, inputs: list[str], output: str, group: str, dt: float) -> Record:
    folder = data_folder()
    if folder is None or not (folder / name).is_file():
        cause = f"{DATA_VARIABLE} is not set" if folder is None else f"There is no {folder / name}"
        raise FileNotFoundError(
            f"{cause}. This record is never downloaded: save it as FOLDER/{name} and set "
            f"{DATA_VARIABLE}=FOLDER (see datasets/README.md), or use the simulated make_sofc()."
        )
    columns = [group, *inputs, output]
    problem = f"{folder / name} is not the fuel-cell record, which has numbers in every row of {columns}."
    try:
        table = pd.read_csv(folder / name, usecols=columns, dtype=float)
    except ValueError as error:
        raise ValueError(problem) from error
    if table.empty or table.isna().any(axis=None):
        raise ValueError(problem)
    return Record(table[inputs], table[output], dt=dt, groups=table[group].astype(int))
