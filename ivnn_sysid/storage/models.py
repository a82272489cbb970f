"""`save` and `load`."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ..data.experiments import Experiments
from ..data.files import written_whole
from . import format_1, format_2
from .archive import VERSION, RefusedError, read_archive, require, write_archive
from .building import build
from .encoding import Decoder, Encoder, HoldsCodeError
from .kinds import fitted_fields, kind_of
from .probes import Probe
from .stand_ins import Omitted
from .uncalibrated import Uncalibrated, calibrate_again

BEYOND_TRAINING = 2.0  # equations are probed outside the training range too, where a band is still given


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted `estimator` to `path`, whole or not at all."""
    check_is_fitted(estimator)
    dynamic = _dynamic_part(estimator)
    encoder = Encoder(_stand_ins(estimator, dynamic))
    try:
        root = encoder.encode(estimator)
    except HoldsCodeError as error:
        raise TypeError(
            f"Cannot save this {type(estimator).__name__}: a file holds no code, and so no {error}. "
            "An IntervalPredictor that has it as its model can be saved."
        ) from None
    own_system, probes = encoder.own_system, []
    if own_system is not None or any(record["kind"] == "omitted" for record in encoder.objects):
        data = _training_data(dynamic)
        stretch = 1.0 if own_system is None else BEYOND_TRAINING
        probes = [Probe.of(member, data, stretch) for member in dynamic.forecaster_.ensemble.systems]
    contents = {"root": root, "probes": encoder.encode(tuple(probes)), "objects": encoder.objects}
    with written_whole(path) as draft:
        write_archive(draft, contents, encoder.arrays)
        # The old file is given up only for one that opens.
        with _refusing(f"Cannot save {os.fspath(path)}"):
            copy = _dynamic_part(_read(draft, own_system)[0])
        if _lacks_members(copy):
            try:
                _fit_again(copy, dynamic.model, tuple(probes))
            except RefusedError:
                raise ValueError(
                    f"Cannot save {os.fspath(path)}: fitting the model again gives another result, so the "
                    "file could not be loaded. Give the model a whole number as its seed, and fit again."
                ) from None


def load(path: str | os.PathLike[str], model: Any = None) -> Any:
    """Load what `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path
        The file.
    model : object, optional
        Your own code, which a file cannot hold: the `model` that the predictor was given, as it was given.
        It is checked against runs stored in the file. Equations are used as they are; any other model has
        its held-out copies fitted again. Built-in models, sysidentpy polynomials, fastcan and linear systems
        need none.

    Returns
    -------
    estimator
        Of the class that was saved. Where `model` is another library's and is not given back, the
        attributes `model` and `model_` are placeholders, and everything works but `fit`.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or of a newer format, or if `model` is missing or has changed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from ivnn_sysid import NeuralNARX, datasets
    >>> train, test = datasets.make_two_tanks(random_state=0)
    >>> fitted = NeuralNARX(1, 2, hidden=2, random_state=0).fit(train)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fitted.save(pathlib.Path(folder, "tanks.ivnn"))
    ...     loaded = load(pathlib.Path(folder, "tanks.ivnn"))
    >>> bool((loaded.predict(test.X) == fitted.predict(test.X)).all())
    True
    """
    failure = f"Cannot load {os.fspath(path)}"
    with _refusing(failure):
        estimator, probes, took_system, version = _read(path, model)
    # Errors in the user's own code pass as they are.
    try:
        _take_back(estimator, model, probes, took_system)
    except RefusedError as error:
        raise ValueError(f"{failure}: {error}") from None
    dynamic = _dynamic_part(estimator)
    uncalibrated = isinstance(getattr(dynamic, "band_model_", None), Uncalibrated)
    if uncalibrated:
        calibrate_again(dynamic)
    if uncalibrated or (version == 1 and hasattr(estimator, "predict_interval")):
        warnings.warn(
            f"{os.fspath(path)} is of format {version}, so its band was calibrated again from the models and "
            "data in it, and differs from the saved one. Check any margins set from it, and save it again.",
            stacklevel=2,
        )
    return estimator


@contextmanager
def _refusing(failure: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise ValueError(f"{failure}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"{failure}: it is damaged ({type(error).__name__}: {error!s:.200}).") from error


def _read(path: str | os.PathLike[str], model: Any) -> tuple[Any, tuple[Probe, ...], bool, int]:
    manifest, arrays = read_archive(path)
    version = manifest["version"]
    builders = {1: format_1.convert, 2: format_2.convert, VERSION: build}
    if version not in builders:
        raise RefusedError(f"it has format {version}, for which this release has no converter.")
    decoder = Decoder(manifest["objects"], arrays, model, builders[version])
    estimator = decoder.decode(manifest["root"])
    probes = decoder.decode(manifest["probes"])
    kind = kind_of(estimator)
    require(kind and fitted_fields(kind) and all(isinstance(p, Probe) for p in probes), "it holds no model")
    check_is_fitted(estimator)
    check_is_fitted(_dynamic_part(estimator))
    return estimator, probes, decoder.took_system, version


def _dynamic_part(estimator: Any) -> Any:
    return estimator.voltage_ if kind_of(estimator) == "power_predictor" else estimator


def _training_data(dynamic: Any) -> Experiments:
    if kind_of(dynamic) != "interval_predictor":
        return getattr(dynamic.simulator_, "white", dynamic.simulator_).trained_on
    data, rows = dynamic.band_model_.data, dynamic._recipe.rows
    return replace(data, U=data.U[:rows], Y=data.Y[:rows], edges=data.edges[data.edges <= rows])


def _fits_in_file(value: Any, with_system: bool) -> bool:
    encoder = Encoder()
    try:
        encoder.encode(value)
    except HoldsCodeError:
        return False
    return with_system or encoder.own_system is None


def _stand_ins(estimator: Any, predictor: Any) -> dict[int, Any]:
    """What is written in place of those parts of a predictor that are code."""
    if kind_of(predictor) != "interval_predictor":
        return {}
    members = predictor.forecaster_.ensemble.systems
    # A file refers to one system at most, so a list with the user's equations in it is fitted again.
    single = not isinstance(predictor.model_, list)
    whole = _fits_in_file(members, single)
    left_out = [] if whole else list(members)
    for model in (estimator.model, predictor.model, predictor.model_):
        if not _fits_in_file(model, single and whole):
            left_out.append(model)
    stand_ins: dict[int, Any] = {id(part): Omitted(type(part).__name__) for part in left_out}
    if not _fits_in_file(predictor.operating_point, False):
        stand_ins[id(predictor.operating_point)] = predictor._recipe.origin
    return stand_ins


def _lacks_members(dynamic: Any) -> bool:
    members = dynamic.forecaster_.ensemble.systems if hasattr(dynamic, "channels_") else ()
    return any(isinstance(member, Omitted) for member in members)


def _take_back(estimator: Any, model: Any, probes: tuple[Probe, ...], took_system: bool) -> None:
    dynamic = _dynamic_part(estimator)
    missing = _lacks_members(dynamic)
    given = getattr(dynamic, "model", None)
    if took_system:
        members = dynamic.forecaster_.ensemble.systems
        require(len(probes) == len(members) and not missing, "probes are missing")
        _check(dynamic, members, probes, "Give the equations and parameters that it had, or fit again.")
    elif model is not None and isinstance(given, Omitted):
        _fit_again(dynamic, model, probes)
        estimator.model = model
    elif missing:
        raise RefusedError(
            f"its model ({getattr(given, 'name', 'unknown')}) is code, which a file cannot hold. "
            "Give it back as it was given to the predictor, as load(path, model=...)."
        )
    elif model is not None:
        raise RefusedError("it holds its whole model, so yours would not be used. Leave out model=.")


def _check(dynamic: Any, members: tuple[Any, ...], probes: tuple[Probe, ...], advice: str) -> None:
    for index, (probe, member) in enumerate(zip(probes, members, strict=True)):
        probe.check(
            member,
            dynamic.channels_.n_inputs,
            "a refitted copy of the model" if index else "the model",
            advice,
        )


def _fit_again(predictor: Any, model: Any, probes: tuple[Probe, ...]) -> None:
    """Repeat the fits that `fit` made, and use them if they repeat the probes."""
    forecaster = predictor.forecaster_
    require(len(probes) == len(forecaster.ensemble.systems), "probes are missing")
    advice = (
        "Give it with the same settings and seed, and fitted only if it was then; or fit the predictor again."
    )
    fit, exposed = predictor._fit_again(model, _training_data(predictor))
    if len(fit.systems) != len(probes):
        raise RefusedError(
            f"the model does not give the refitted copies that it gave when it was saved. {advice}"
        )
    _check(predictor, fit.systems, probes, advice)
    if _lacks_members(predictor):
        ensemble = replace(forecaster.ensemble, members=fit.members, nominal=fit.nominal)
        predictor.band_model_ = replace(
            predictor.band_model_, forecaster=replace(forecaster, ensemble=ensemble)
        )
    predictor.model, predictor.model_ = model, exposed
