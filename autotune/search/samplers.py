"""Optuna's side of the search: knobs as parameters, and the samplers known by name."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler

from autotune.ir.errors import UsageError, unknown
from autotune.search.guided import GuidedSampler
from autotune.search_spaces.choosers import Knob, Option

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "guided": GuidedSampler,
    "neighbour": partial(GuidedSampler, model=False),
    "random": optuna.samplers.RandomSampler,
    "tpe": optuna.samplers.TPESampler,
}


def make_sampler(sampler: str | BaseSampler, seed: int | None) -> BaseSampler:
    if isinstance(sampler, BaseSampler):
        return sampler
    if not isinstance(sampler, str) or sampler.lower() not in SAMPLERS:
        raise UsageError(unknown("sampler", sampler, SAMPLERS))
    return SAMPLERS[sampler.lower()](seed=None if seed is None else seed % 2**32)


@lru_cache(maxsize=8192)
def parameter(knob: Knob) -> tuple[str, BaseDistribution]:
    """A size is its distance from the default in the list of sizes; a default choice comes first."""
    if knob.is_ordered:
        origin = knob.options.index(knob.default)
        return knob.name, IntDistribution(-origin, len(knob.options) - 1 - origin)
    choices = sorted(knob.options, key=lambda option: option != knob.default)
    # Optuna does not let the choices under one name change.
    return (
        f"{knob.name} [{zlib.crc32(repr(choices).encode()) % 4096:03x}]",
        CategoricalDistribution(choices),
    )


def as_parameters(
    offered: Iterable[Knob], values: Mapping[str, Option]
) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    named = [(knob, *parameter(knob)) for knob in offered]
    return {name: knob.move_to(values[knob.name]) for knob, name, _ in named}, {
        n: d for _, n, d in named
    }


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
