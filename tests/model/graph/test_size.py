"""Arithmetic on sizes either holds for every n or says in the trace that it does not."""

import numpy as np
import pytest

from setaudit.model.graph import size as sizes
from setaudit.model.graph.trace import Trace, tracing

FUNCTIONS = [sizes.less, sizes.equal, sizes.minimum, sizes.maximum, sizes.floor_divide]
PLAIN = [lambda a, b: a < b, lambda a, b: a == b, min, max, lambda a, b: a // b]


def polynomial(terms, n):
    return terms[0] + terms[1] * n + terms[2] * n * n


@pytest.mark.parametrize(("function", "plain"), list(zip(FUNCTIONS, PLAIN, strict=True)))
def test_an_unpinned_answer_holds_for_every_size(function, plain):
    rng, n, general = np.random.default_rng(0), sizes.set_size(23), 0
    for _ in range(400):
        a, b = (rng.choice([0, 0, 0, 1, 1, 2, 6, 30], 3).tolist() for _ in range(2))
        b[0] += not any(b)
        with tracing(Trace()) as trace:
            answer = function(polynomial(a, n), polynomial(b, n))
        general += trace.size_dependence is None
        for size in [23] if trace.size_dependence else range(trace.least_size, 70):
            value = sizes.traced(sizes.Size(answer.terms, size)) if isinstance(answer, sizes.Size) else answer
            assert value == plain(polynomial(a, size), polynomial(b, size))
    assert general > 40
