import numpy as np

from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.candidates import Builder
from ivnn_sysid.identify.changes import changes_of, has_changes, integrated
from ivnn_sysid.identify.linear_search import Timing
from ivnn_sysid.identify.problem import Problem
from ivnn_sysid.identify.training import errors, simulate, train


def problem_of(y):
    u = np.random.default_rng(0).normal(size=(len(y), 1))
    return Problem.of(Experiments(u, y[:, None], np.array([0, len(y) // 2, len(y)])))


def test_an_integrated_fit_runs_as_the_sum_of_its_changes():
    problem = problem_of(np.cumsum(np.tanh(np.random.default_rng(0).normal(size=200))))
    changes = changes_of(problem)
    builder = Builder(changes, Timing((1,), (True,)), (0,))
    size = (problem.data.Y[1] - problem.data.Y[0]) / changes.data.Y[1]
    for fit in (builder.polynomial(builder.linear(2)), builder.network(builder.two_states(), 3)):
        levels, steps = simulate(problem, integrated(problem, fit))[:, 0], simulate(changes, fit)[:, 0]
        for span in problem.data.spans:
            expected = problem.data.Y[span.start] + size * np.cumsum(steps[span])
            np.testing.assert_allclose(levels[span], expected, atol=1e-10)


def test_an_integrated_fit_can_be_trained_on():
    problem = problem_of(np.cumsum(np.random.default_rng(1).normal(size=200)))
    builder = Builder(changes_of(problem), Timing((1,), (True,)), (0,))
    for fit in (builder.linear(2), builder.two_states()):
        before = integrated(problem, fit)
        assert np.nansum(errors(problem, train(problem, before, 5)) ** 2) < np.nansum(
            errors(problem, before) ** 2
        )


def test_an_output_that_is_scanned_slowly_has_no_changes():
    y = np.arange(100.0)
    assert has_changes(problem_of(y))
    assert not has_changes(problem_of(np.where(y % 5 == 0, y, np.nan)))
