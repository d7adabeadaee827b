"""Reads a gate whose limit may differ from metric to metric."""

import math
from collections.abc import Sequence

from setaudit.errors import InputError
from setaudit.options.common import METRICS


def limits_by_metric(flag: str, given: Sequence[float | str], metrics: Sequence[str]) -> dict[str, float]:
    """The limit for each of `metrics` that has one. `METRIC=LIMIT` wins over a bare number."""
    general = [one for one in given if not isinstance(one, str)]
    limits = dict.fromkeys(metrics, min(general)) if general else {}
    named = dict(_named(flag, one) for one in given if isinstance(one, str))
    limits |= {metric: named[metric] for metric in metrics if metric in named}
    if given and not limits:
        raise InputError(
            f"--{flag} limits {', '.join(named)}, but the run measures {', '.join(metrics)}, so nothing "
            f"would be checked. Add --{flag} {metrics[0]}=LIMIT, or choose another --metric."
        )
    return limits


def _named(flag: str, text: str) -> tuple[str, float]:
    metric, _, written = text.partition("=")
    try:
        limit = float(written)
    except ValueError:
        limit = math.nan
    if metric not in METRICS or not 0 <= limit < math.inf:
        raise InputError(
            f"--{flag} takes a number from 0 up, or METRIC=LIMIT such as emd=2.5, not {text!r}. "
            f"The metrics are {', '.join(METRICS)}."
        )
    return metric, limit
