import numpy as np
import pandas as pd
import pytest
from flint import arb, ctx
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

from ivnn_sysid.analysis import derivative_range, output_range, sensitivity
from ivnn_sysid.estimators.interval_regressor import IntervalNetworkRegressor
from ivnn_sysid.interval import Interval
from ivnn_sysid.network import IntervalNetwork, Network
from ivnn_sysid.network.training import train_network

METHODS = ["naive", "centered", "affine", "subdivide"]
each_method = pytest.mark.parametrize("method", METHODS)
each_activation = pytest.mark.parametrize("activation", ["tanh", "relu"])


def random_weights(rng, inputs, hidden=6, outputs=2):
    return [2 * rng.normal(size=s) for s in ((hidden, inputs), hidden, (outputs, hidden), outputs)]


def random_boxes(rng, inputs, count=8):
    center, radius = rng.normal(size=(count, inputs)), 10 ** rng.uniform(-3, 0.7, (count, inputs))
    return Interval(center - radius, center + radius)


def samples(rng, box, count=2000):
    """Points inside, on the faces and at the corners."""
    share = rng.uniform(-0.3, 1.3, (count, *box.shape))
    return np.clip(box.lower + share * box.width, box.lower, box.upper)


def papers_network(activation):
    rng = np.random.default_rng(0)
    q = rng.normal(0, 3, (500, 1))
    return train_network(q, np.sin(q**2) + rng.uniform(-0.15, 0.15, q.shape), 10, activation, rng, restarts=3)


def mean_excess(network, method, step):
    edges = np.linspace(-10, 10, round(20 / step) + 1)
    dense = network(np.linspace(edges[:-1], edges[1:], 101).reshape(-1, 1)).reshape(101, -1)
    ranges = output_range(network, Interval(edges[:-1, None], edges[1:, None]), method)
    return np.mean(ranges.width[:, 0] - np.ptp(dense, axis=0))


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"$T_$": rng.uniform(1000, 1100, 200), "current": rng.uniform(0, 5, 200)})
    y = (0.02 * X["$T_$"] - X["current"] + rng.normal(0, 0.01, 200)).rename("voltage")
    return IntervalNetworkRegressor(3, cv=None, solver="hull", random_state=0).fit(X, y)


@each_method
@each_activation
@pytest.mark.parametrize("spread", [0.0, 0.1])
@pytest.mark.filterwarnings("ignore:budget=")
def test_ranges_contain_dense_samples(method, activation, spread):
    rng = np.random.default_rng(0)
    for inputs in (1, 2, 3, 5):
        weights = [Interval(w - spread, w + spread) for w in random_weights(rng, inputs)]
        boxes, options = random_boxes(rng, inputs), {"budget": 300} if method == "subdivide" else {}
        ranges = output_range(IntervalNetwork(*weights, activation), boxes, method, **options)
        for _ in range(10):
            member = Network(*(samples(rng, w, 1)[0] for w in weights), activation)
            values = member(samples(rng, boxes, 500).reshape(-1, inputs)).reshape(500, *ranges.shape)
            assert ranges.contains(values).all()


@each_method
@each_activation
def test_rounding_is_outward_on_boxes_one_float_wide(method, activation):
    rng = np.random.default_rng(1)
    W1, b1, W2, b2 = random_weights(rng, 1, outputs=1)
    low = rng.normal(size=(50, 1))
    boxes = Interval(low, np.nextafter(low, np.inf))
    ranges = output_range(Network(W1, b1, W2, b2, activation), boxes, method)
    assert ranges.width.max() < 1e-11
    with ctx.workprec(300):
        for box, found in zip(boxes[:, 0], ranges[:, 0], strict=True):
            for x in (float(box.lower), float(box.upper)):
                sums = [arb(w) * x + b for w, b in zip(W1[:, 0], b1, strict=True)]
                hidden = [z.tanh() if activation == "tanh" else (z + abs(z)) / 2 for z in sums]
                exact = sum(h * w for h, w in zip(hidden, W2[0], strict=True)) + b2[0]
                assert arb(float(found.lower)) <= exact <= arb(float(found.upper))


@each_activation
def test_excess_on_the_papers_mesh(activation):
    network = papers_network(activation)
    assert mean_excess(network, "subdivide", 0.1) <= 0.1 * mean_excess(network, "naive", 0.1)
    for method, orders in (("naive", (0.9, 1.1)), ("centered", (1.8, 3)), ("affine", (1.8, 3))):
        order = np.log10(mean_excess(network, method, 0.02) / mean_excess(network, method, 0.002))
        assert orders[0] < order < orders[1]


@each_activation
def test_subdivide_meets_its_tolerance_or_warns(activation):
    network = Network(*random_weights(np.random.default_rng(2), 2), activation)
    box, axis = Interval([-2, -2], [2, 2]), np.linspace(-2, 2, 1001)
    dense = network(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2))
    seen = Interval(dense.min(axis=0), dense.max(axis=0))
    found = output_range(network, box, tolerance=0.02)
    assert found.contains(seen).all()
    assert (seen + Interval(-0.021, 0.021)).contains(found).all()
    with pytest.warns(RuntimeWarning, match="budget=3 ran out on 1 of 1"):
        assert output_range(network, box, tolerance=1e-9, budget=3).contains(seen).all()


@each_activation
def test_derivatives_contain_difference_quotients(activation):
    rng = np.random.default_rng(3)
    network, boxes = Network(*random_weights(rng, 3), activation), random_boxes(rng, 3)
    for box, slopes in zip(boxes, derivative_range(network, boxes), strict=True):
        for column in range(3):
            low, high = np.repeat(samples(rng, box)[None], 2, axis=0)
            low[:, column], high[:, column] = box.lower[column], box.mid[column]
            quotients = (network(high) - network(low)) / (high - low)[:, [column]]
            assert (slopes[:, column] + Interval(-1e-9, 1e-9)).contains(quotients).all()


def test_a_regressor_works_in_the_users_units(model):
    box = Interval([1020, 1], [1080, 2])
    found = output_range(model, box)
    assert (found.lower, found.upper) == pytest.approx((18.4, 20.6), abs=0.02)
    assert derivative_range(model, box).mid == pytest.approx([0.02, -1], rel=0.05)
    assert output_range(model, box[None]).shape == (1,)
    assert output_range(model, box[None][:0], "affine").shape == (0,)


@each_activation
def test_sensitivity_to_the_output_layer_has_a_closed_form(activation):
    rng = np.random.default_rng(4)
    W1, b1, W2, b2 = random_weights(rng, 2)
    points = rng.normal(size=(20, 2))
    hidden = Network(W1, b1, np.eye(6), np.zeros(6), activation)(points)
    result = sensitivity(Network(W1, b1, W2, b2, activation), points)
    assert result.ranges["W2"].width == pytest.approx(0.1 * abs(hidden) @ abs(W2).T, abs=1e-9)
    assert result.added_width["b2"] == pytest.approx(0.1 * abs(b2))


def test_sensitivity_plots_in_the_users_units_and_names(model):
    figure = Figure()
    result = sensitivity(model, np.column_stack([np.linspace(1000, 1100, 30), np.full(30, 2.0)]))
    axes = result.plot(ax=figure.subplots(2, 2))
    figure.draw_without_rendering()
    assert [axis.get_title() for axis in axes] == ["W1 ± 5%", "b1 ± 5%", "W2 ± 5%", "b2 ± 5%"]
    assert (axes[0].get_xlabel(), axes[0].get_ylabel()) == ("$T_$", "voltage")
    assert axes[0].get_xlim() == pytest.approx((1000, 1100), abs=10)
    with pytest.raises(ValueError, match="along must be"):
        result.plot(along="flow")


@pytest.mark.parametrize(
    ("box", "options", "message"),
    [
        ([1, 2, 3], {}, r"shaped \(2,\)"),
        (Interval([0, 0], [1, np.inf]), {}, "unbounded.*'current'"),
        ([1e300, 0], {}, "overflow"),
        (pd.DataFrame({"current": [1], "$T_$": [1]}), {}, "has the columns"),
        ([0, 0], {"method": "exact"}, "method must be"),
        ([0, 0], {"method": "naive", "tolerance": 1}, "are for method='subdivide'"),
        ([0, 0], {"tolerance": 0}, "tolerance must be"),
        ([0, 0], {"budget": 10**9}, "at most"),
    ],
)
def test_bad_input_is_named(model, box, options, message):
    with pytest.raises(ValueError, match=message):
        output_range(model, box, **options)


def test_other_objects_are_refused(model):
    with pytest.raises(NotFittedError):
        output_range(IntervalNetworkRegressor(), [0])
    with pytest.raises(TypeError, match="Interval"):
        output_range(model, ([0, 0], [1, 1]))
    with pytest.raises(ValueError, match="relative must be"):
        sensitivity(model, [0, 0], relative=5)
