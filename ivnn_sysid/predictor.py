"""A point model with a band that holds in free run."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from .adapters import dispatch
from .adapters.control_systems import own_sample_time
from .adapters.source import Context
from .band import Band
from .data.arrays import Floats, Names, check_count, check_coverage, check_sample_time
from .data.blocks import errors_needed, require_errors, require_samples
from .data.channels import read_reference, read_training, read_update
from .data.dtypes import dtypes_of
from .data.experiments import Experiments
from .data.limits import read_limits, require_within
from .data.record import Record
from .data.signals import read_point
from .design.alarm import Alarm, in_samples
from .design.closed_loop import ClosedLoop, close_loop
from .design.experiment import NextTest, design_test
from .design.plant import UncertainPlant
from .design.scenario import Scenario
from .design.tuning.operating_range import tune_over_range
from .design.tuning.result import Tuning
from .design.tuning.tuner import Request
from .estimators.base import LEAST_SAMPLES, DynamicEstimator, draw_seed
from .estimators.state_space import StateSpaceModel
from .export.casadi_function import as_casadi, in_one, step_and_measure
from .export.control_system import BandSystem, CenterSystem, as_control
from .export.distillation import distil
from .identify.automatic import choose_model, require_few_channels
from .identify.effort import read_effort
from .identify.feedback import find_loop, warn_of_feedback
from .network.shallow import IntervalNetwork
from .numerics.parallel import Workers, workers
from .online import Stream, as_band
from .storage.stand_ins import Omitted
from .summary import summarise
from .systems.control_copies import with_systems_packed, with_systems_unpacked
from .systems.ensemble import Ensemble, KeptModel, warmup_for
from .systems.protocol import Dynamics
from .uncertainty.band_model import BandModel
from .uncertainty.cross_fit import cross_fit, without_copies
from .uncertainty.forecaster import Forecaster
from .uncertainty.runs import forecasts
from .uncertainty.sampling import sample_runs

FOLDS_FOR_CHOICE = 5
MAX_FOLDS = 50


@dataclass(frozen=True)
class FitRecord:
    """What it takes to repeat a fit: the training rows, the blocks, the seed, and how the data came."""

    rows: int
    cv: int | None
    seed: int
    origin: tuple[Floats, Floats] | None
    input_dtypes: Names | None = None


class IntervalPredictor(DynamicEstimator):
    """A point model of a dynamic system, with a band that is calibrated for new data in free run.

    Parameters
    ----------
    model : object, optional
        The point model. ``None`` identifies one. A fitted model is kept as it is, and an unfitted one is
        copied and fitted.
    coverage : float
        The share of samples that the band should hold, for each output, with the misses split evenly
        between the sides. 1.0 encloses every error seen.
    cv : int or None
        The number of blocks that are held out in turn. ``None`` gives a free run the band of Rauh and Auer
        (eq. 23), which rests on training errors alone, and is usually too narrow for new data.
    dt : float, optional
        The sample time, if the data do not come as a `Record`.
    operating_point : (u0, y0), optional
        For a model of deviations from this point.
    correct_center : bool
        Add a network's estimate of the model's error to the centre (eq. 23).
    output_limits : (low, high), optional
        What no output can pass. Each may be ``None``, one number, or one for each output.
    effort : {"quick", "normal", "thorough"}
        How much work goes into identifying a model.
    feedback : "auto" or bool
        Whether a controller set the inputs. "auto" finds out from the log. ``True`` fits the plant with a
        noise model, and ``False`` never does. Even with ``True``, a loop at a constant set point is refused.
    random_state : int, optional
        The same value gives the same result, whatever `n_jobs` is.
    n_jobs : int, optional
        How many fits run at once, as in scikit-learn.
    verbose : bool or "auto"
        Show a progress bar. "auto" shows it on long fits in a terminal or a notebook.

    Attributes
    ----------
    model_ : object or None
        The fitted point model; ``None`` if it was chosen automatically.
    interval_network_ : IntervalNetwork
        The network with interval weights, on the rows of `window`. Its width is the mean size of a free
        run's error there. With ``cv=None`` it is the band itself, round the point model.

    Examples
    --------
    >>> from ivnn_sysid import datasets
    >>> train, test = datasets.make_two_tanks(random_state=0)
    >>> model = IntervalPredictor(random_state=0).fit(train)
    >>> band = model.predict_interval(test.X, y_init=test.y[:50])
    >>> band.coverage(test.y) > 0.9
    True
    """

    model_: Any
    band_model_: BandModel
    _recipe: FitRecord

    def __init__(
        self,
        model: Any = None,
        *,
        coverage: float = 0.95,
        cv: int | None = 5,
        dt: float | None = None,
        operating_point: Any = None,
        correct_center: bool = False,
        output_limits: Any = None,
        effort: str = "normal",
        feedback: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.model = model
        self.coverage = coverage
        self.cv = cv
        self.dt = dt
        self.operating_point = operating_point
        self.correct_center = correct_center
        self.output_limits = output_limits
        self.effort = effort
        self.feedback = feedback
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, groups: Any = None, *, reference: Any = None) -> Self:
        """Fit to inputs `X` and outputs `y`, or to a `Record`.

        A NaN in `y` is a missing measurement. A NaN in `X` ends one experiment and starts the next, as
        does a change of label in `groups`. For a log taken under feedback, `reference` holds the set
        points or test signals, one row for each row of `X`.
        """
        if isinstance(self.model, Omitted):
            raise ValueError(
                f"This predictor was loaded from a file, which does not hold its {self.model.name}. "
                "To fit it again, give a model with set_params(model=...)."
            )
        check_coverage(self.coverage)
        effort = read_effort(self.effort)
        if self.cv is not None and check_count(self.cv, "cv", 2) > MAX_FOLDS:
            raise ValueError(f"cv is past the limit of {MAX_FOLDS} blocks.")
        channels, data = read_training(X, y, groups, self.dt)
        channels = replace(channels, dt=channels.dt or own_sample_time(self.model))
        seed = draw_seed(self.random_state)
        dtypes = X.input_dtypes if isinstance(X, Record) else dtypes_of(X)
        context = Context(channels, data, self.operating_point, dtypes)
        limits = read_limits(self.output_limits, channels, data, self.coverage)
        reference = read_reference(X, y, groups, reference)
        with workers(self.n_jobs, self.verbose) as pool:
            if self.model is None:
                ensemble = self._identify(context, reference, seed, pool)
                warmup = None
                model = None
                self._require_data(data, 0, warmup_for(ensemble, data))
            else:
                ensemble, warmup, model = self._cross_fit(context, reference, seed, pool)
                if not (isinstance(ensemble, KeptModel) or isinstance(self.model, StateSpaceModel)):
                    warn_of_feedback(data, self.feedback, reference, channels.input_names)
                self._require_data(data, ensemble.memory, warmup)
            paper = self.coverage if self.cv is None else None
            fitted = BandModel.fit(ensemble, data, warmup, seed, self.correct_center, paper, effort.errors)
        origin = None if self.operating_point is None else context.origin()
        self.model_ = model
        self.band_model_ = replace(fitted, limits=limits)
        self._recipe = FitRecord(len(data), self.cv, seed, origin, dtypes)
        self._remember(channels)
        if self.model is None:
            for name in np.array(channels.output_labels)[fitted.no_better_than_mean]:
                warnings.warn(
                    f"The model of {name} is no better than its mean on held-out data. Either the inputs "
                    "do not drive it, or they moved too little. The band allows for that.",
                    stacklevel=2,
                )
        return self

    @property
    def forecaster_(self) -> Forecaster:
        return self.band_model_.forecaster

    @property
    def _least_samples(self) -> int:
        return max(LEAST_SAMPLES, 2 * (self.cv or 0))

    def _require_data(self, data: Experiments, memory: int, warmup: int | None = None) -> None:
        require_errors(require_samples(data, memory, self._least_samples, warmup), self.coverage)

    def _identify(self, context: Context, reference: Floats | None, seed: int, pool: Workers) -> Ensemble:
        data = context.data
        min_scored = max(self._least_samples, errors_needed(self.coverage))
        if self.operating_point is not None:
            raise ValueError("operating_point is for a model of deviations, and model is None.")
        self._require_data(data, 0)
        require_few_channels(data)
        loop = find_loop(data, self.feedback, reference, context.channels.input_names)
        if loop.possible and not loop.matters:
            warnings.warn(str(loop.note), stacklevel=3)
        folds = self.cv or FOLDS_FOR_CHOICE
        effort = read_effort(self.effort)
        ensemble = choose_model(data, loop, folds, effort, seed, pool, min_scored)
        return ensemble if self.cv else ensemble.in_sample()

    def _cross_fit(
        self, context: Context, reference: Floats | None, seed: int, pool: Workers
    ) -> tuple[Ensemble, int | None, Any]:
        """The ensemble round a given model, its warm-up, and that model as the user gets it."""
        data, names, model = context.data, context.channels.input_names, self.model
        heeds_loops = isinstance(model, StateSpaceModel)
        stated = self.feedback != "auto" or reference is not None
        if heeds_loops and stated and model.feedback == "auto" and not model.__sklearn_is_fitted__():
            model = clone(model).set_params(feedback=find_loop(data, self.feedback, reference, names).matters)
        source = dispatch.adapt(model, context)
        trainable, fitted = source.trainable, source.fitted
        if fitted is not None:
            self._require_data(data, fitted.memory, source.warmup)
        elif trainable is not None:
            self._require_data(data, trainable.memory_needed(data.U.shape[1], data.Y.shape[1]))
        if trainable is not None and self.cv is not None:
            ensemble = cross_fit(trainable, fitted, data, self.cv, seed, pool)
        else:
            ensemble = without_copies(source.center(data, seed), data, kept=fitted is not None)
        return ensemble, source.warmup, source.expose(ensemble.systems[0])

    def _fit_again(self, model: Any, data: Experiments) -> tuple[Ensemble, Any]:
        """For `load`: the ensemble and the `model_` that `fit` made of a `model` that is code."""
        recipe = self._recipe
        context = Context(self.channels_, data, recipe.origin, recipe.input_dtypes)
        again = type(self)(model, coverage=self.coverage, cv=recipe.cv)
        with workers(None) as pool:
            ensemble, _, exposed = again._cross_fit(context, None, recipe.seed, pool)
        return ensemble, exposed

    def predict_interval(
        self,
        X: Any,
        *,
        y_init: Any = None,
        y: Any = None,
        warmup: int | None = None,
        horizon: int | None = None,
        steps: int | None = None,
        groups: Any = None,
        coverage: float | None = None,
        simultaneous: bool = False,
    ) -> Band:
        """Predict a `Band`, one row for each row of `X`.

        The arguments are those of `predict`. `coverage` asks for another rate, with no refit. With
        `simultaneous`, it is the probability that a whole run stays inside, on all outputs.
        """
        query = self._query(X, y_init, y, warmup, horizon, steps, groups)
        rate = self._rate(coverage)
        channels = self.channels_
        return as_band(*self.band_model_.answer(query, rate, simultaneous), rate, channels)

    def sample(
        self,
        X: Any,
        *,
        n: int = 200,
        random_state: Any = None,
        y_init: Any = None,
        y: Any = None,
        warmup: int | None = None,
        steps: int | None = None,
        groups: Any = None,
    ) -> Floats:
        """Draw `n` plausible measured free runs, shaped ``(n, *y.shape)``.

        Each is one member of the ensemble plus one path of the error process, and at each row their
        quantiles are the band. The other arguments are those of `predict`.

        Examples
        --------
        >>> from ivnn_sysid import datasets
        >>> train, test = datasets.make_two_tanks(random_state=0)
        >>> model = IntervalPredictor(random_state=0).fit(train)
        >>> runs = model.sample(test.X[:300], y_init=test.y[:50], n=500, random_state=0)
        >>> runs.shape
        (500, 300)
        >>> chance_of_passing_8 = (runs.max(axis=1) > 8).mean()
        """
        query = self._query(X, y_init, y, warmup, None, steps, groups)
        rng = np.random.default_rng(draw_seed(random_state))
        runs = sample_runs(self.band_model_, query, check_count(n, "n", 1), self._rate(None), rng)
        return runs[..., 0] if self.channels_.flat else runs

    def window(
        self, X: Any, *, y_init: Any = None, y: Any = None, warmup: int | None = None,
        steps: int | None = None, groups: Any = None,
    ) -> Floats:  # fmt: skip
        """What `interval_network_` reads at each row of a free run: the window of eq. 24.

        A row holds the inputs from M samples back until now, and then the point model's M outputs before
        now. Warm-up rows are NaN. The arguments are those of `predict`.
        """
        query = self._query(X, y_init, y, warmup, None, steps, groups)
        windows = np.full((len(query.U), self.forecaster_.window.size), np.nan)
        for rows, forecast in forecasts(self.forecaster_, query):
            windows[rows] = forecast.simulation.windows
        return windows

    def _limited(self, center: Floats) -> Floats:
        limits = self.band_model_.limits
        return center if limits is None else np.clip(center, *limits)

    def update(self, X: Any, y: Any = None, groups: Any = None, *, refit: bool = False) -> Self:
        """Adapt the band to new measurements. The centre stays as it is.

        With ``coverage=1.0``, old and new samples are all enclosed. Below that, the band is steered so that
        recent samples are covered at the asked rate, and it narrows again when the errors do. Each call is an
        experiment of its own. With `refit`, the band's scale and tails are also fitted again, with the new
        data among the old. A predictor whose own `coverage` is below 1.0 forgets updates that lie over 2,000
        rows back and were not refitted, so asking it for 1.0 later does not enclose those.
        """
        self._require_fitted()
        new = read_update(self.channels_, X, y, groups)
        limits = self.band_model_.limits
        if limits is not None:
            require_within(limits, self.channels_, new, self.coverage)
        fitted = self.band_model_.updated(new, keep_all=refit or self.coverage == 1)
        fitted.steering(fitted.free_run(self._rate(None)))  # a run that diverges is refused now
        if refit:
            with workers(None):
                fitted = fitted.recalibrated(self._recipe.seed)
        self.band_model_ = fitted
        return self

    @property
    def interval_network_(self) -> IntervalNetwork:
        fitted = self.band_model_
        return fitted.width_model.long_run_network if fitted.paper is None else fitted.paper.network

    def stream(self, u_init: Any = None, y_init: Any = None, *, adapt: bool = False) -> Stream:
        """Start a `Stream` for a live loop, after the recent inputs `u_init` and outputs `y_init`.

        With neither, it starts at the steady state of its first input. With `adapt`, its band follows the
        measurements as `update` would make it; the predictor is not changed.
        """
        self._require_fitted()
        return Stream(self.band_model_, self.channels_, self._rate(None), u_init, y_init, adapt)

    def linearize(self, u0: Any, y0: Any = None) -> UncertainPlant:
        """The plausible linear plants at an operating point, as an `UncertainPlant`.

        Parameters
        ----------
        u0 : number, sequence or mapping
            Each input's value, in order or by name.
        y0 : number, sequence or mapping, optional
            Each output's value, for a plant with no steady state or with several.

        Examples
        --------
        >>> from ivnn_sysid import datasets
        >>> train, _ = datasets.make_two_tanks(random_state=0)
        >>> plant = IntervalPredictor(random_state=0).fit(train).linearize(3.0)
        >>> step = plant.step()
        >>> bool(0 < step.lower[-1] < step.upper[-1])
        True
        """
        self._require_fitted()
        point = read_point(self.channels_, u0, y0)
        with workers(None):
            plant = UncertainPlant.at(self.band_model_, self.channels_, *point, self._rate(None))
        for note in plant.notes:
            warnings.warn(note, stacklevel=2)
        return plant

    def tune(
        self,
        kind: str = "PI",
        *,
        at: Any = None,
        ms: float = 1.6,
        noise_gain: Any = None,
        pairs: Any = None,
        series: bool = False,
    ) -> Tuning:
        """One PI, PID or PD controller for several operating points, as a `Tuning`.

        The other arguments are those of `UncertainPlant.tune`.

        Parameters
        ----------
        at : sequence, optional
            The points: each is a `u0` of `linearize`, or a plant that it returned. By default they span the
            log.

        Examples
        --------
        >>> from ivnn_sysid import datasets
        >>> train, _ = datasets.make_two_tanks(random_state=0)
        >>> tuning = IntervalPredictor(effort="quick", random_state=0).fit(train).tune("PI", at=[2.5, 3.5])
        >>> print(tuning.settings(pv_span=20, output_span=10, time_unit="min"))
        level by pump, in standard form: u = Kc (1 + 1 / (Ti s)) e
          Reverse action: pump falls as level rises, so e = set point − level.
          Kc = ... %/%   gain
          PB = ... %     proportional band, 100 / Kc
          Ti = ... min   integral time, for each repeat
        """
        self._require_fitted()
        request = Request.of(kind, ms, noise_gain, series)
        with workers(None):
            tuning = tune_over_range(self.band_model_, self.channels_, self._rate(None), request, at, pairs)
        for note in tuning.notes:
            warnings.warn(note, stacklevel=2)
        return tuning

    def next_test(
        self,
        *,
        amplitude: Any,
        duration: float | None = None,
        at: Any = None,
        pairs: Any = None,
        controller: Any = None,
    ) -> NextTest:
        """The test that would most improve the tuning of a PI, as a `NextTest`.

        Parameters
        ----------
        amplitude : number, sequence or mapping
            How far each controlled input may move from the operating point, either way.
        duration : float, optional
            In seconds, or in samples if the sample time is unknown. By default that of the longest
            experiment.
        at : number, sequence or mapping, optional
            The operating point's inputs. By default their means in the log, or for a plant that does not
            settle, those that hold it still.
        pairs : mapping, optional
            As in `tune`.
        controller : optional
            A linear controller, as in `UncertainPlant.margins`, that stays on during the test. The moves are
            then added to its outputs. An unstable plant needs one. By default the test is in open loop.
        """
        self._require_fitted()
        with workers(None):
            test = design_test(
                self.band_model_, self.channels_, self._rate(None), amplitude, duration, at, pairs, controller
            )
        for note in test.notes:
            warnings.warn(note, stacklevel=2)
        return test

    def closed_loop(
        self,
        controller: Any,
        r: Any,
        *,
        n: int = 200,
        random_state: Any = None,
        hold: Any = None,
        load: Any = None,
        input_limits: Any = None,
    ) -> ClosedLoop:
        """Run `n` plausible plants in a loop, each with its own disturbances.

        The loop starts settled at ``r[0]``, and at the first load.

        Parameters
        ----------
        controller : Tuning, python-control system, number or matrix
            From ``r − y`` to the inputs. It may be nonlinear, as one that saturates is, and may use the
            time, which is 0 at ``r[0]``. A continuous one is sampled by Tustin's rule. A `Tuning` runs as a
            real PID does, with the derivative on the measurement and with anti-windup.
        r : array-like of shape (samples,) or (samples, outputs)
            The set points.
        hold : mapping, optional
            By name, the constant value of each input that the controller does not set.
        load : array-like of shape (samples,) or (samples, inputs), or mapping, optional
            What is added to the plant's inputs, behind the controller and its limits.
        input_limits : (low, high) or mapping, optional
            What the controller's outputs cannot pass. Each may be ``None``, one number, or one for each input
            that it sets. A mapping gives pairs by name.

        Examples
        --------
        >>> import control
        >>> from ivnn_sysid import datasets
        >>> train, _ = datasets.make_two_tanks(random_state=0)
        >>> model = IntervalPredictor(random_state=0).fit(train)
        >>> pi = control.tf([0.2, -0.195], [1, -1], train.dt)
        >>> loop = model.closed_loop(pi, np.repeat([5.0, 6.0], 300), random_state=0)
        >>> bool(loop.outputs.lower[-1] < 6 < loop.outputs.upper[-1]), loop.diverged
        (True, 0.0)
        """
        self._require_fitted()
        rng = np.random.default_rng(draw_seed(random_state))
        n = check_count(n, "n", 1)
        usual = self.band_model_.data.usual_inputs
        scenario = Scenario.of(self.channels_, usual, controller, r, hold, load, input_limits)
        with workers(None):
            loop = close_loop(
                self.band_model_, self.channels_, controller, scenario, n, self._rate(None), rng
            )
        for note in loop.notes:
            warnings.warn(note, stacklevel=2)
        return loop

    def alarm(self, false_alarm_every: Any) -> Alarm:
        """An `Alarm` that is raised when the plant changes.

        `false_alarm_every` is the least mean time between false alarms: a number of samples, or a timedelta.
        """
        self._require_fitted()
        return Alarm(self.band_model_, self.channels_, false_alarm_every)

    def to_control(
        self, dt: float | None = None, *, bounds: bool = True, coverage: float | None = None
    ) -> Any:
        """Export a discrete `control.NonlinearIOSystem`. Inputs that never moved are left out.

        Parameters
        ----------
        dt : float, optional
            The sample time, if the fit does not know it. With neither, time counts in samples.
        bounds : bool
            If true, the outputs are ``y``, ``y_lower`` and ``y_upper``, after your own names. Start it
            from ``stream(...).state`` or from where an earlier simulation ended. If false, it is the centre
            alone, as one compact model for `find_operating_point`, `linearize` and `feedback`.
        coverage : float, optional
            Another rate than the predictor's.
        """
        self._require_fitted()
        channels = self.channels_
        dt = (channels.dt or 1.0) if dt is None else check_sample_time(dt)
        channels.check_rate(dt)
        if bounds:
            return as_control(BandSystem(self.band_model_, channels, self._rate(coverage)), channels, dt)
        return as_control(CenterSystem(self._compact_center(), channels), channels, dt)

    def to_casadi(
        self, *, bounds: bool = True, coverage: float | None = None, false_alarm_every: Any = None
    ) -> Any:
        """Export one sample's step as a `casadi.Function`. It needs the ``casadi`` extra.

        Parameters
        ----------
        bounds : bool
            If true, it maps ``(state, u)`` to ``(next_state, y, y_lower, y_upper)``, and starts from
            ``stream(u_init, y_init).state``. If false, it is the compact model of `to_control`, with that
            one's states, and gives ``(next_state, y)``. Inputs that never moved are left out of ``u``.
        coverage : float, optional
            Another rate than the predictor's.
        false_alarm_every : float or timedelta, optional
            As in `alarm`. With it, the step also takes this sample's measurements, with NaN for none, and
            gives the flags ``outside``, ``extrapolated``, ``alarm`` and ``alarm_active`` after the band.

        Examples
        --------
        >>> from ivnn_sysid import datasets
        >>> train, test = datasets.make_two_tanks(random_state=0)
        >>> model = IntervalPredictor(effort="quick", random_state=0).fit(train)
        >>> state, y, lower, upper = model.to_casadi()(model.stream(test[:50]).state, test.X[50])
        >>> float(lower) < test.y[50] < float(upper)
        np.True_
        """
        self._require_fitted()
        if false_alarm_every is not None:
            if not bounds:
                raise ValueError("The centre alone takes no measurements. Leave out bounds=False.")
            every = in_samples(false_alarm_every, self.channels_.dt)
            return in_one(
                *step_and_measure(self.band_model_, self.channels_, self._rate(coverage), every, "step")
            )
        center = None if bounds else self._compact_center()
        return as_casadi(self.band_model_, self.channels_, self._rate(coverage), center, "step")

    def _compact_center(self) -> Dynamics:
        fitted = self.band_model_
        with workers(None):
            return distil(fitted.forecaster, fitted.data, fitted.rmse, self.channels_.output_labels)

    def _rate(self, coverage: float | None) -> float:
        rate = check_coverage(self.coverage if coverage is None else coverage)
        require_errors(self.band_model_.n_errors, rate)
        return rate

    def summary(self) -> str:
        """The data, the plant at its usual inputs, the chosen model and its band, as text."""
        self._require_fitted()
        with workers(None):
            return summarise(self.band_model_, self.channels_, self._rate(None), self._recipe.cv)

    def __getstate__(self) -> dict[str, Any]:
        # python-control's linear systems do not pickle.
        return with_systems_packed(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(with_systems_unpacked(state))
