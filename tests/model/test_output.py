"""`Output` reads the same class from an output, its specification and its score network."""

import numpy as np
import pytest

from setaudit.model.output import NO_CLASS, Output
from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.network import SetNet, make
from tests.support.chains import dense, elements


def last_step(squashing, width):
    return ops.Activation("sigmoid") if squashing == "sigmoid" else ops.Grouped(squashing, width)


@pytest.mark.parametrize(
    ("squashing", "width", "threshold", "expected"),
    [
        (None, 4, None, lambda y: y.argmax(1)),
        ("softmax", 4, None, lambda y: y.argmax(1)),
        (None, 1, None, lambda y: y[:, 0] > 0),
        (None, 1, 0.7, lambda y: y[:, 0] > 0.7),
        (None, 2, -0.4, lambda y: y[:, 1] - y[:, 0] > -0.4),
        ("sigmoid", 1, None, lambda y: y[:, 0] > 0.5),
        ("sigmoid", 1, 0.8, lambda y: y[:, 0] > 0.8),
        ("sigmoid", 1, 0.99999, lambda y: y[:, 0] > 0.99999),
        ("softmax", 2, 0.1, lambda y: y[:, 1] > 0.1),
        ("log_softmax", 2, -0.2, lambda y: y[:, 1] > -0.2),
    ],
)
def test_every_form_gives_the_same_class(squashing, width, threshold, expected):
    random, x = np.random.default_rng(0), elements(2)
    last = make(dense(random, 2, width), make(ops.Pool("mean"), x))
    net = SetNet(x, make(last_step(squashing, width), last) if squashing else last)
    output, sets = (
        Output("classification", squashing, threshold=threshold),
        random.normal(0, 300, (200, 1, 2)),
    )
    sets[::2] /= 100
    values = evaluate(net, sets)
    classes = output.predictions(values)
    assert np.array_equal(classes, expected(values)) and len(set(classes)) > 1
    assert np.array_equal(evaluate(output.score_net(net), sets).argmax(1), classes)
    weight, bias = output.specification(values[0])
    assert np.array_equal((values @ weight.T > bias).all(axis=1), classes == classes[0])


def test_an_output_that_is_not_finite_has_no_class():
    values = np.array([[[0.0, 1.0], [np.nan, 1.0]], [[np.inf, 0.0], [2.0, 2.0]]])
    assert Output("classification").predictions(values).tolist() == [[1, NO_CLASS], [NO_CLASS, 0]]
