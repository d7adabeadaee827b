import math
from pathlib import Path

import numpy as np
import pytest

from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.probe.options import ProbeOptions
from setaudit.errors import InputError
from setaudit.options.build import build_options


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("seed", "3", 3),
        ("seed", np.int64(3), 3),
        ("max-size", 5.0, 5),
        ("sample", "12", 12),
        ("sample", "all", "all"),
        ("metric", "emd", ("emd",)),
        ("metric", ["emd,matching", "emd"], ("emd", "matching")),
        ("max_ratio", {"emd": 2}, ("emd=2",)),
        ("max_ratio", "2.5", (2.5,)),
        ("input", {"m": "mask"}, ("m=mask",)),
        ("input", "a,b=mask", ("a,b=mask",)),
        ("columns", ["x", "y"], "x,y"),
        ("box", np.array([-1, 1]), [-1, 1]),
        ("cache", "here", Path("here")),
        ("top", None, None),
    ],
)
def test_values_are_coerced(key, given, expected):
    assert getattr(build_options(ProbeOptions, {key: given}), key.replace("-", "_")) == expected


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [
        ("seed", "1.5", "--seed takes a whole number"),
        ("seed", True, "--seed takes a whole number"),
        ("first", 0, "at least 1"),
        ("logits", "no", "true or false"),
        ("attack", "pdg", "Choose from: add, noise"),
        ("max_flip_rate", 5, "0.05 is 5%"),
        ("max_flip_rate", "nan", "finite"),
        ("eps", [0.1, math.inf], "finite"),
        ("atack", "add", "nearest known one is 'attack'"),
    ],
)
def test_bad_values_are_named(key, given, message):
    with pytest.raises(InputError, match=message):
        build_options(PerturbOptions, {key: given})


def test_padding_may_be_nan():
    assert math.isnan(build_options(ProbeOptions, {"pad-value": "nan"}).pad_value)
