"""The default search: neighbours of the best trials, ranked by a model of the trials so far."""

from __future__ import annotations

import heapq
import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from autotune.search.optuna_trials import Parameters
from autotune.search.strategies import Outcome, Proposal

_BEST, _RECENT, _NEIGHBOURS = 16, 48, 48
# Times beyond e times the best all count as bad: the model need not tell them apart.
_WORST_GAP = 1.0


@dataclass(frozen=True)
class _Seen:
    value: float
    moves: dict[str, Any]
    distributions: Mapping[str, BaseDistribution]


def _default(distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[0]
    assert isinstance(distribution, IntDistribution)
    return min(max(0, distribution.low), distribution.high)


def _is_knob(distribution: BaseDistribution) -> bool:
    return (
        isinstance(distribution, CategoricalDistribution | IntDistribution)
        and not distribution.single()
    )


class NeighbourSearch:
    """It starts from the defaults: 0 for an integer, and the first of some choices.

    Without a `model` it takes the first new neighbour that it draws.
    """

    def __init__(self, seed: int | None, model: bool = True) -> None:
        self.random = random.Random(seed)
        self.model = model
        self._best: list[_Seen] = []
        self._recent: deque[_Seen] = deque(maxlen=_RECENT)
        self._tried: set[int] = set()

    def propose(self) -> dict[str, Any]:
        """The parameters that are to differ from their defaults."""
        drawn = [self._neighbour() for _ in range(_NEIGHBOURS if self._best else 0)]
        new = [m for m in drawn if hash(frozenset(m.items())) not in self._tried] or drawn
        moves = {} if not new else new[self._most_promising(new) if self.model else 0]
        self._tried.add(hash(frozenset(moves.items())))
        return moves

    def observe(self, trial: FrozenTrial, maximises: bool = False) -> None:
        knobs = {name: d for name, d in trial.distributions.items() if _is_knob(d)}
        moves = {n: trial.params[n] for n, d in knobs.items() if trial.params[n] != _default(d)}
        seen = _Seen((trial.value or 0.0) * (-1 if maximises else 1), moves, knobs)
        self._tried.add(hash(frozenset(moves.items())))
        self._recent.append(seen)
        # Equal values mean that the same code was reached twice.
        if all(seen.value != other.value for other in self._best):
            self._best = heapq.nsmallest(_BEST, [*self._best, seen], key=lambda s: s.value)

    def _neighbour(self) -> dict[str, Any]:
        parent = self._best[min(int(self.random.expovariate(0.9)), len(self._best) - 1)]
        moves, names = dict(parent.moves), list(parent.distributions)
        for name in self.random.sample(
            names, min(1 + int(self.random.expovariate(0.7)), len(names))
        ):
            distribution = parent.distributions[name]
            now = moves.pop(name, _default(distribution))
            if isinstance(distribution, CategoricalDistribution):
                value = self.random.choice([c for c in distribution.choices if c != now])
            else:
                assert isinstance(distribution, IntDistribution)
                near = range(max(distribution.low, now - 8), min(distribution.high, now + 8) + 1)
                others = [step for step in near if step != now]
                value = self.random.choices(others, [1 / abs(step - now) for step in others])[0]
            if value != _default(distribution):
                moves[name] = value
        return moves

    def _most_promising(self, candidates: Sequence[Mapping[str, Any]]) -> int:
        """By a Gaussian process in which points are alike as far as they share their moves."""
        seen = list({id(s): s for s in (*self._best, *self._recent)}.values())
        points = _features([*(s.moves for s in seen), *candidates])
        known = points[: len(seen)]
        # No BLAS here: its threads would go on spinning beside the next timing.
        shared = np.einsum("pf,sf->ps", points, known)
        sizes = np.einsum("pf,pf->p", points, points)
        alike = np.exp(-0.25 * (sizes[:, None] + sizes[: len(seen)] - 2 * shared))
        gaps = np.minimum(np.array([s.value for s in seen]) - self._best[0].value, _WORST_GAP)
        inverse = np.linalg.inv(alike[: len(seen)] + 0.05 * np.eye(len(seen)))
        weights = np.einsum("cs,st->ct", alike[len(seen) :], inverse)
        mean = np.einsum("cs,s->c", weights, gaps - gaps.mean())
        doubt = np.sqrt(np.maximum(1 - np.einsum("cs,cs->c", weights, alike[len(seen) :]), 0))
        return int(np.argmin(mean - doubt * max(gaps.std(), 0.05)))


def _features(points: Sequence[Mapping[str, Any]]) -> Any:
    """A column for each choice, and for each step that a size has moved."""
    columns: dict[tuple[str, Any], int] = {}
    cells = []
    for row, moves in enumerate(points):
        for name, value in moves.items():
            is_size = type(value) is int
            steps = range(value, 0, -1 if value > 0 else 1)[-8:] if is_size else [value]
            cells += [
                (row, columns.setdefault((name, step), len(columns)), 0.7 if is_size else 1.0)
                for step in steps
            ]
    table = np.zeros((len(points), len(columns)))
    for row, column, weight in cells:
        table[row, column] = weight
    return table


class GuidedStrategy:
    def __init__(self, search: NeighbourSearch) -> None:
        self._search, self._parameters = search, Parameters()

    def propose(self, count: int) -> list[Proposal]:
        return [Proposal(self._parameters.moves(self._search.propose())) for _ in range(count)]

    def observe(self, outcome: Outcome) -> None:
        self._search.observe(self._parameters.trial(outcome))


class GuidedSampler(NeighbourSearch, BaseSampler):
    """The default search as a sampler for any Optuna study. Without a `model`, neighbours are not ranked."""

    def __init__(self, seed: int | None = None, model: bool = True) -> None:
        super().__init__(seed, model)
        self._other = RandomSampler(seed)
        self._observed: set[int] = set()
        self._moves: dict[str, Any] = {}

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
        if not _is_knob(param_distribution):
            return self._other.sample_independent(study, trial, param_name, param_distribution)
        value = self._moves.get(param_name, _default(param_distribution))
        if isinstance(param_distribution, IntDistribution):
            return min(max(value, param_distribution.low), param_distribution.high)
        return value

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        for done in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            if done.number not in self._observed:
                self._observed.add(done.number)
                self.observe(done, study.direction is optuna.study.StudyDirection.MAXIMIZE)
        self._moves = self.propose()
