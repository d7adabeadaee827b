"""Options of `setaudit probe`."""

from dataclasses import dataclass

from setaudit.options.common import METRICS, SET_METRICS, DomainOptions, ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option
from setaudit.options.engine import EngineOptions

DEFAULT_SAMPLE = 100


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(TimeOptions, EngineOptions, DataOptions, DomainOptions, ModelOptions):
    metric: tuple[str, ...] = option(
        SET_METRICS, "The distance between sets. Repeatable.", metavar="M", choices=METRICS
    )
    top: int | None = option(
        None,
        "Find only the K largest ratios, skipping pairs that cannot be among them.",
        metavar="K",
        minimum=1,
    )
    pairs: int | str | None = option(
        None,
        "Estimate the spread of the ratios from N pairs; the largest stay exact. "
        "'auto' does so if all pairs are slow. Default: all, and auto in an audit.",
        metavar="N|all|auto",
        choices=("all", "auto"),
        minimum=1,
    )
    at: str = option(
        "output",
        "'pool' compares the latent sets that enter the pool with the pool's output.",
        metavar="WHERE",
        choices=("output", "pool"),
    )
    pool: int | None = option(
        None, "With --at pool: which pool, counted from 1. Default: the last.", metavar="K", minimum=1
    )
    max_ratio: tuple[float | str, ...] = option(
        (),
        "Fail if a pair's ratio is larger. METRIC=LIMIT limits one metric. Repeatable.",
        metavar="LIMIT",
        minimum=0,
        gate=True,
    )
