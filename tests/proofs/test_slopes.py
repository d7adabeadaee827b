import numpy as np
import pytest

from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS, slope_range, value_range
from setaudit.network.ops import Activation

PARAMS = {
    "leaky_relu": [(0.1,), (-0.5,), (2.0,)],
    "clip": [(-1.0, 2.0), (0.0, np.inf), (-np.inf, 1.0)],
    "elu": [(1.0,), (2.5,), (-0.5,)],
    "selu": [(1.6732632423543772, 1.0507009873554805)],
    "silu": [(1.0,), (1.702,)],
    "power": [(2.0,), (3.0,), (0.5,), (-1.0,), (-2.0,), (1.5,), (1.0,)],
}
SMOOTH = [kind for kind, function in FUNCTIONS.items() if not function.jumps]
CASES = [(kind, params) for kind in SMOOTH for params in PARAMS.get(kind, [()])]


def activation(kind, params=()):
    return Activation(kind, tuple(np.array([value]) for value in params))


@pytest.mark.parametrize(
    ("kind", "params", "least", "most"),
    [
        ("relu", (), 0, 1),
        ("gelu", (), -0.128904, 1.128904),
        ("gelu_tanh", (), -0.128993, 1.128993),
        ("silu", (1.702,), -0.099839, 1.099839),
        ("mish", (), -0.112526, 1.088498),
        ("elu", (2.0,), 0, 2),
        ("selu", PARAMS["selu"][0], 0, 1.758099),
        ("hardswish", (), -0.5, 1.5),
        ("sigmoid", (), 0, 0.25),
        ("softplus", (), 0, 1),
        ("leaky_relu", (-0.5,), -0.5, 1),
        ("sin", (), -1, 1),
        ("exp", (), 0, np.inf),
        ("power", (2.0,), -np.inf, np.inf),
        ("log", (), -np.inf, np.inf),
        ("round", (), -np.inf, np.inf),
    ],
)
def test_slopes_on_the_whole_line(kind, params, least, most):
    assert np.concatenate(slope_range(activation(kind, params))) == pytest.approx([least, most], abs=1e-6)


@pytest.mark.parametrize(("kind", "params"), CASES)
def test_ranges_hold_on_a_grid_and_are_reached(kind, params):
    op = activation(kind, params)
    low, high = np.sort(np.random.default_rng(0).uniform(-5, 5, (2, 40)), axis=0)
    grid = np.linspace(low, high, 4001)
    with np.errstate(all="ignore"):
        values = FUNCTIONS[kind].apply(NUMPY, grid, *op.params)
        slopes = np.diff(values, axis=0) / np.diff(grid, axis=0)
    for seen, found in [(values, value_range(op, low, high)), (slopes, slope_range(op, low, high))]:
        finite = np.isfinite(found[0]) & np.isfinite(found[1])
        seen, least, most = seen[:, finite], found[0][finite], found[1][finite]
        assert finite.any()
        assert np.all(seen >= least - 1e-7) and np.all(seen <= most + 1e-7)
        assert seen.min(0) == pytest.approx(least, abs=0.02, rel=0.1)
        assert seen.max(0) == pytest.approx(most, abs=0.02, rel=0.1)


@pytest.mark.parametrize(("kind", "params"), CASES)
@pytest.mark.parametrize("limits", [(None, None), (1.0, None), (None, -1.0), (-1e200, 1e200), (1e20, 1e30)])
def test_a_wide_range_holds_the_narrow_ones_inside_it(kind, params, limits):
    op = activation(kind, params)
    low, high = np.clip([-50.0, 50.0], limits[0] or -np.inf, limits[1] or np.inf)
    for measure in (value_range, slope_range):
        wide, narrow = measure(op, *limits), measure(op, low, high)
        assert wide[0] <= narrow[0] or np.isclose(wide[0], narrow[0])
        assert wide[1] >= narrow[1] or np.isclose(wide[1], narrow[1])


def test_a_kink_at_the_end_of_the_interval_does_not_count():
    least, most = slope_range(activation("relu"), [0, -1, -1], [1, 0, 1])
    assert (least.tolist(), most.tolist()) == ([1, 0, 0], [1, 0, 1])


def test_a_square_root_has_no_slope_bound_at_zero():
    assert np.isinf(slope_range(activation("power", (0.5,)), 0, 1)[1])
    assert np.concatenate(value_range(activation("power", (0.5,)), 0, 4)).tolist() == [0, 2]
