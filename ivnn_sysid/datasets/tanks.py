"""The measured cascaded tanks, and the simulated two tanks."""

import io
import zipfile
from pathlib import Path

import control
import numpy as np
import pandas as pd
import pooch
from scipy.signal import lfilter
from sklearn.utils import check_random_state

from ..data import Record
from ..data.arrays import Floats
from ..plants import two_tanks
from .folder import DATA_VARIABLE, data_folder

DOWNLOAD_TIMEOUT = 5  # seconds of silence from the server, so that a dead network is reported quickly

TANKS_FILE = "cascaded_tanks/dataBenchmark.csv"
TANKS_URL = (
    "https://data.4tu.nl/file/d4810b78-6cdd-48fe-8950-9bd601e5f47f/3b697e42-01a4-4979-a370-813a456c36f5"
)
TANKS_SHA256 = "eb0fa05851e8a7136846c2e3b61fbef87def78d0852c86ab91b02ac5db541b51"
TANKS_MEMBER = "CascadedTanksFiles/dataBenchmark.csv"


def load_cascaded_tanks() -> tuple[Record, Record]:
    """The measured cascaded tanks benchmark (Schoukens, Mattsson, Wigren and Noël; doi 10.4121/12960104).

    The input ``pump`` drives water into an upper tank, and the output ``level`` is the sensor of the lower
    one. Both are in volts. The tanks overflow at times. By the benchmark's rules, a model may see at most the
    first 50 test outputs.

    If the environment variable ``IVNN_SYSID_DATA`` names a folder, ``cascaded_tanks/dataBenchmark.csv`` is
    read from there, and the network is never used. Otherwise the publisher's archive is downloaded once,
    checked against its SHA-256, and kept in the user's cache folder.

    Returns
    -------
    train, test : Record
        1,024 samples each, 4 s apart.

    Raises
    ------
    OSError
        If the file is not in that folder, or the download fails. The message says which file to put where.
    ValueError
        If the file holds something else.

    Examples
    --------
    >>> from ivnn_sysid import datasets
    >>> train, test = datasets.load_cascaded_tanks()  # doctest: +SKIP
    >>> train.X.shape, train.y.shape, train.dt  # doctest: +SKIP
    ((1024, 1), (1024,), 4.0)
    """
    folder = data_folder()
    if folder is None:
        archive = _download_tanks()
        with zipfile.ZipFile(archive) as members:
            return _parse_tanks(members.read(TANKS_MEMBER), archive)
    path = folder / TANKS_FILE
    if not path.is_file():
        raise FileNotFoundError(
            f"{DATA_VARIABLE} is set, but there is no {path}. Put {TANKS_MEMBER} from the zip archive "
            f"{TANKS_URL} there, or unset the variable to have it downloaded."
        )
    return _parse_tanks(path.read_bytes(), path)


def _download_tanks() -> Path:
    try:
        return Path(
            pooch.retrieve(
                TANKS_URL,
                known_hash=f"sha256:{TANKS_SHA256}",
                fname="CascadedTanksFiles.zip",
                path=pooch.os_cache("ivnn_sysid"),
                downloader=pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT),
            )
        )
    except (OSError, ValueError) as error:
        # pooch reports a wrong hash as a ValueError.
        cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
        raise OSError(
            f"Could not download the cascaded tanks ({cause}). Get the zip archive {TANKS_URL} another way, "
            f"save its {TANKS_MEMBER} as FOLDER/{TANKS_FILE}, and set {DATA_VARIABLE}=FOLDER."
        ) from error


def _parse_tanks(content: bytes, source: Path) -> tuple[Record, Record]:
    columns = ["uEst", "yEst", "uVal", "yVal"]
    problem = f"{source} is not the cascaded tanks benchmark, which has 1024 numbers in each of {columns}."
    try:
        table = pd.read_csv(io.BytesIO(content), usecols=columns, dtype=float)
    except ValueError as error:
        raise ValueError(problem) from error
    if len(table) != 1024 or table.isna().any(axis=None):
        raise ValueError(problem)
    u_train, y_train, u_test, y_test = (table[name].to_numpy() for name in columns)
    return _tank_record(u_train, y_train, dt=4.0), _tank_record(u_test, y_test, dt=4.0)


def make_two_tanks(*, random_state: int | np.random.RandomState | None = None) -> tuple[Record, Record]:
    """Two independent experiments on the simulated plant `plants.two_tanks`.

    The input ``pump`` steps between 1.5 and 4.5 V, and is held for 10 to 40 samples at a time. A slow
    unmeasured disturbance of 0.05 V acts on the pump, and the output ``level``, in cm, has 0.1 cm of white
    sensor noise (both are standard deviations).

    Parameters
    ----------
    random_state : int, RandomState or None
        The same integer gives the same records.

    Returns
    -------
    train, test : Record
        1,000 samples each, 4 s apart.

    Examples
    --------
    >>> train, test = make_two_tanks(random_state=0)
    >>> train.X.shape, train.y.shape, train.dt
    ((1000, 1), (1000,), 4.0)
    """
    rng = check_random_state(random_state)
    return _run_two_tanks(rng), _run_two_tanks(rng)


def _run_two_tanks(rng: np.random.RandomState) -> Record:
    n_samples, dt = 1000, 4.0
    filling = 200  # unrecorded samples that bring the empty tanks to their working level
    total = filling + n_samples

    holds = rng.randint(10, 41, size=total // 10)
    pump = np.repeat(rng.uniform(1.5, 4.5, size=len(holds)), holds)[:total]
    memory = np.exp(-dt / 60)  # the disturbance forgets in a minute
    disturbance = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(0, 0.05, size=total))

    response = control.input_output_response(two_tanks(dt), np.arange(total) * dt, pump + disturbance)
    level = response.outputs[filling:] + rng.normal(0, 0.1, size=n_samples)
    return _tank_record(pump[filling:], level, dt)


def _tank_record(pump: Floats, level: Floats, dt: float) -> Record:
    return Record(pump, level, dt=dt, input_names=("pump",), output_names=("level",))
