import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor, datasets, fuel_cell, plants

pytestmark = pytest.mark.filterwarnings("ignore:Safe current")
SURROUNDINGS = [4e-5, 6e-4, 790, 810, 750, 750]
RATE_LIMIT = 0.2


@pytest.fixture(scope="module")
def records():
    return datasets.make_sofc(random_state=0)


@pytest.fixture(scope="module")
def model(records):
    return IntervalPredictor(random_state=0).fit(records[0])


def true_power(current, u):
    return current * plants.sofc_steady_state([current, *u[1:]])[1]


def true_maximum(u):
    return max((true_power(current, u), current) for current in np.arange(8, 22, 0.1))


def test_voltage_and_power_are_covered(model, records):
    test = records[1]
    voltage, current = model.predict_interval(test, warmup=50), test.X[:, 0]
    assert voltage.coverage(test) >= 0.9
    assert fuel_cell.power_band(voltage, current).coverage(current * test.y) >= 0.9
    assert voltage.width[50:].mean() < 1.6


def test_the_safe_current_is_below_the_maximum_and_gives_most_of_its_power(model, records):
    safe, shares = [], []
    for u in records[1].X[::180]:
        limit, (power, current) = fuel_cell.max_power_point(model, u).safe_current, true_maximum(u)
        safe.append(limit <= current)
        shares.append(true_power(limit, u) / power)
    assert np.mean(safe) >= 0.95
    assert min(shares) >= 0.85


def test_the_search_stops_short_of_starving_the_stack(model):
    u = [0, 6.2e-6, *SURROUNDINGS]
    assert true_power(fuel_cell.max_power_point(model, u).currents[-1], u) > 0 == true_power(19, u)


def closed_loop(model, demand):
    """The current, flow and true power at each second, and whether more current would give more power."""
    stack, rng = plants.sofc_stack(1.0), np.random.default_rng(0)
    u = np.array([6, 8e-6, *SURROUNDINGS])
    state, voltage = plants.sofc_steady_state(u)
    controller = fuel_cell.PowerController(model, [u] * 50, [voltage] * 50, rate_limit=RATE_LIMIT)
    log = []
    for t in range(len(demand)):
        u[:2] = controller.plan(demand[t:])
        voltage = stack.output(t, state, u)[0]
        rising = (u[0] + 0.01) * stack.output(t, state, [u[0] + 0.01, *u[1:]])[0] > u[0] * voltage
        log.append((*u[:2], u[0] * voltage, rising))
        controller.observe(u, voltage + rng.uniform(-0.1, 0.1))
        state = stack.dynamics(t, state, u)
    return np.array(log).T


def test_the_controller_tracks_on_less_hydrogen_and_stays_below_the_maximum(model):
    times = [0, 60, 100, 220, 250, 370, 410, 500, 520, 620]
    demand = np.interp(np.arange(700), times, [150, 150, 205, 205, 225, 225, 120, 120, 150, 150])
    demand[620:] = 400  # more than the stack can give
    current, hydrogen, power, rising = closed_loop(model, demand)

    assert rising.all()
    limits = {flow: true_maximum([0, flow, *SURROUNDINGS]) for flow in set(hydrogen)}
    assert all(now < limits[flow][1] for now, flow in zip(current, hydrogen, strict=True))
    assert np.abs(np.diff(current)).max() <= RATE_LIMIT + 1e-12
    assert np.abs(power / demand - 1)[:620].max() < 0.05
    assert power[-1] > 0.85 * limits[hydrogen[-1]][0]
    # A fixed flow has to give the peak at a safe current too.
    flows = np.unique(hydrogen)
    fixed = next(
        h for h in flows if fuel_cell.max_power_point(model, [0, h, *SURROUNDINGS]).safe_power >= 225
    )
    assert hydrogen[:590].mean() < 0.9 * fixed


def test_the_controller_refuses_bad_input(model, records):
    start = records[0].X[-50:], records[0].y[-50:]
    with pytest.raises(ValueError, match="rate_limit"):
        fuel_cell.PowerController(model, *start, rate_limit=0)
    controller = fuel_cell.PowerController(model, *start, rate_limit=1)
    for demand in (np.nan, -1, []):
        with pytest.raises(ValueError, match="demand"):
            controller.plan(demand)
    starved = np.array(start[0][-1], dtype=float)
    starved[1] = 0
    with pytest.raises(ValueError, match="no current is known to be safe"):
        controller.observe(starved, np.nan)


def test_the_search_and_the_controller_keep_a_least_voltage(model):
    u = np.array([6, 8e-6, *SURROUNDINGS])
    peak = fuel_cell.max_power_point(model, u, min_voltage=21)
    assert 21 < plants.sofc_steady_state([peak.safe_current, *u[1:]])[1] < 22.5
    start = [u] * 50, [plants.sofc_steady_state(u)[1]] * 50
    current, flow = fuel_cell.PowerController(model, *start, rate_limit=20, min_voltage=21).plan(400)
    assert plants.sofc_steady_state([current, flow, *SURROUNDINGS])[1] > 21
    with pytest.raises(ValueError, match="min_voltage must be"):
        fuel_cell.max_power_point(model, u, min_voltage=np.nan)
