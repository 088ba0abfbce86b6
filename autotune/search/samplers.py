"""The strategy for a sampler, or for the name of one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from autotune.ir.errors import UsageError, unknown
from autotune.search.guided import GuidedStrategy
from autotune.search.guided_sampler import GuidedSampler
from autotune.search.learning.experience import Experience
from autotune.search.nests import NestStrategy
from autotune.search.optuna_trials import SamplerStrategy
from autotune.search.strategies import Look, RandomWhenStuck, Strategy

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "guided": GuidedSampler,
    "neighbour": partial(GuidedSampler, model=False),
    "random": RandomSampler,
    "tpe": TPESampler,
}


def make_sampler(sampler: str | BaseSampler, seed: int | None) -> BaseSampler:
    if isinstance(sampler, BaseSampler):
        return sampler
    if not isinstance(sampler, str) or sampler.lower() not in SAMPLERS:
        raise UsageError(unknown("sampler", sampler, SAMPLERS))
    return SAMPLERS[sampler.lower()](seed=None if seed is None else seed % 2**32)


def make_strategy(
    sampler: str | BaseSampler,
    seed: int | None,
    experience: Experience | None = None,
    look: Look | None = None,
) -> Strategy:
    """Only the guided search learns from `experience`, and takes a `look` before it proposes."""
    made, experience = make_sampler(sampler, seed), experience or Experience()
    # Asking a study would hide from the guided search which knobs a trial really had.
    plain = (
        GuidedStrategy(made.seed, made.model, experience, look)
        if type(made) is GuidedSampler
        else SamplerStrategy(made)
    )
    whole = RandomWhenStuck(plain, seed)
    # Any other sampler was asked for, and so it gets to propose every trial.
    return NestStrategy(whole, seed, experience) if sampler == "guided" else whole
