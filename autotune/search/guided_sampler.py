"""The default search as a sampler for any Optuna study."""

from __future__ import annotations

import math
import threading
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from autotune.search.guided import GuidedStrategy
from autotune.search.strategies import Outcome, Proposal
from autotune.search_spaces.knobs import Knob

# Of a wider range of integers, so many around the default are tried, and as many spread over it.
_MOST_INTEGERS = 200
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
# A study with `n_jobs` calls its sampler from several threads.
_TURN = threading.Lock()


class GuidedSampler(BaseSampler):
    """The default search as a sampler for any Optuna study. Without a `model`, neighbours are not ranked.

    It starts from 0 for an integer, and from the first of some choices. Floats are drawn at random.
    """

    def __init__(self, seed: int | None = None, model: bool = True) -> None:
        self.seed, self.model = seed, model
        self._strategy, self._other = GuidedStrategy(seed, model), RandomSampler(seed)
        self._observed: set[int] = set()
        self._proposals: dict[int, Proposal] = {}

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if not (knob := _knob(param_name, param_distribution)):
            return self._other.sample_independent(study, trial, param_name, param_distribution)
        proposal = self._proposals.get(trial.number, Proposal({}))
        option = knob.value_after(proposal.moves.get(param_name))
        return param_distribution.to_external_repr(int(option))

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        sign = -1 if study.direction is optuna.study.StudyDirection.MAXIMIZE else 1
        with _TURN:
            for done in study.get_trials(deepcopy=False, states=_ENDED):
                if done.number not in self._observed:
                    self._observed.add(done.number)
                    self._observe(done, sign)
            (self._proposals[trial.number],) = self._strategy.propose(1)

    def _observe(self, trial: FrozenTrial, sign: int) -> None:
        offered, values = [], {}
        for name, distribution in trial.distributions.items():
            if knob := _knob(name, distribution):
                taken = distribution.to_internal_repr(trial.params[name])
                values[name] = min(knob.options, key=lambda option: abs(int(option) - taken))
                offered.append(knob)
        # The search goes by ranks, so any cost serves as a time.
        cost = sign * (trial.value or 0) if trial.state is TrialState.COMPLETE else math.inf
        proposal = self._proposals.pop(trial.number, None)
        self._strategy.observe(Outcome(offered, values, cost, proposal))


def _knob(name: str, distribution: BaseDistribution) -> Knob | None:
    """A choice's options are its positions as text, which gives them no order."""
    if distribution.single():
        return None
    if isinstance(distribution, CategoricalDistribution):
        return Knob(name, tuple(map(str, range(len(distribution.choices)))), "0")
    if not isinstance(distribution, IntDistribution):
        return None
    values = range(distribution.low, distribution.high + 1, distribution.step)
    origin = min(max(-values.start // values.step, 0), len(values) - 1)
    near = values[max(origin - _MOST_INTEGERS // 2, 0) :][:_MOST_INTEGERS]
    spread = values[:: math.ceil(len(values) / _MOST_INTEGERS)]
    return Knob(name, tuple(sorted({*near, *spread, values[-1]})), values[origin])
