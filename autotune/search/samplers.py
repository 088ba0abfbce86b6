"""Optuna's side of the search: knobs as parameters, and the samplers known by name."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from autotune.ir.errors import UsageError, unknown
from autotune.search_spaces.choosers import Chooser, Knob, Option


class TrialChooser(Chooser):
    """A size is its distance from the default in the list of sizes; a default choice comes first."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def pick(self, knob: Knob) -> Option:
        if knob.is_ordered:
            origin = knob.options.index(knob.default)
            step = self.trial.suggest_int(knob.name, -origin, len(knob.options) - 1 - origin)
            return knob.options[origin + step]
        choices = sorted(knob.options, key=lambda option: option != knob.default)
        # Optuna does not let the choices under one name change.
        name = f"{knob.name} [{zlib.crc32(repr(choices).encode()) % 4096:03x}]"
        choice = self.trial.suggest_categorical(name, choices)
        assert isinstance(choice, Option)
        return choice


class NeighbourSampler(BaseSampler):
    """Takes one of the best trials so far and changes a few knobs; the rest keep their defaults.

    With no trial to start from, it gives the default schedule.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.random = random.Random(seed)
        self._parent: dict[str, Any] = {}
        self._changed: set[str] = set()

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        done = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
        # Equal values are the same code, reached twice.
        ranked = sorted({t.value or 0.0: t for t in reversed(done)}.items())
        rank = min(int(self.random.expovariate(0.7)), len(ranked) - 1)
        self._parent = ranked[rank][1].params if ranked else {}
        count = min(1 + int(self.random.expovariate(0.8)), len(self._parent))
        self._changed = set(self.random.sample(list(self._parent), count))

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        changes = param_name in self._changed
        if isinstance(param_distribution, CategoricalDistribution):
            choices = param_distribution.choices
            now = self._parent.get(param_name, choices[0])
            return self.random.choice([c for c in choices if c != now]) if changes else now
        assert isinstance(param_distribution, IntDistribution)
        steps = range(param_distribution.low, param_distribution.high + 1)
        now = min(max(self._parent.get(param_name, 0), steps[0]), steps[-1])
        others = [step for step in steps if step != now]
        return (
            self.random.choices(others, [1 / abs(s - now) for s in others])[0] if changes else now
        )


SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "neighbour": NeighbourSampler,
    "random": optuna.samplers.RandomSampler,
    "tpe": optuna.samplers.TPESampler,
}


def make_sampler(sampler: str | BaseSampler, seed: int | None) -> BaseSampler:
    if isinstance(sampler, BaseSampler):
        return sampler
    if not isinstance(sampler, str) or sampler.lower() not in SAMPLERS:
        raise UsageError(unknown("sampler", sampler, SAMPLERS))
    return SAMPLERS[sampler.lower()](seed=None if seed is None else seed % 2**32)
