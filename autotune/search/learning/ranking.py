"""Which schedules promise most, by this study's trials and the advice of earlier ones.

Each piece of advice is an input of one Gaussian process. That learns from the trials how far each
can be trusted, and what they all miss, and so it recovers from advice that misleads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.search.learning.experience import Experience
from autotune.search.learning.features import Features
from autotune.search.learning.gaussian_process import (
    Axis,
    Corrections,
    GaussianProcess,
    rank_scores,
    speed_scores,
)
from autotune.search.learning.settings import KnobTable, Point, point_of
from autotune.search.strategies import Outcome

# The process sees so many of the best trials and of the latest, which bounds a proposal's cost.
_BEST, _LATEST = 48, 64
# It is refitted whenever the trials have grown by this factor, or by this many.
_REFIT_GROWTH, _REFIT_EVERY, _FEWEST_TO_FIT = 1.1, 8, 4
# All advisers share these.
_ADVICE_WEIGHT, _ADVICE_SLOPE, _ADVICE_DOUBT = 0.3, 0.5, 1.0
_ADVISED_AMPLITUDE = 0.5
# Vectors, warps and cache lines come in powers of two, so other sizes tend to be slower. That is
# only a hunch, which gives way to a prior, and fades over so many trials.
_UNEVEN_SLOPE, _HUNCH_TRIALS = 0.6, 60


class Ranking:
    """Call `prepare` after any change, and before `gains`."""

    def __init__(self, experience: Experience) -> None:
        self.table, self._experience = KnobTable(), experience
        self.outcomes: list[Outcome] = []
        self._points: list[Point] = []
        self._advice: dict[int, Any] = {}
        self._default: Features = {}
        self._corrections: Corrections = {}
        self._fitted_at = 0

    def add(self, outcome: Outcome) -> None:
        self.table.add(outcome.offered)
        self.outcomes.append(outcome)
        self._points.append(point_of(outcome.offered, outcome.knobs))
        self._default = self._default or outcome.features

    def prepare(self, pending: Sequence[Point]) -> None:
        """The `pending` trials are taken to end as predicted, which steers others away from them."""
        count, seconds = len(self.outcomes), np.array([each.seconds for each in self.outcomes])
        order = np.argsort(seconds, kind="stable")
        kept = order[(np.arange(count) < _BEST) | (order >= count - _LATEST)].tolist()
        if new := [n for n in kept if n not in self._advice]:
            rows = self.table.rows([self._points[n] for n in new])
            advice = self._advice_on(rows, [self.outcomes[n].features for n in new])
            self._advice.update(zip(new, advice, strict=True))
        rows = self.table.rows([self._points[n] for n in kept])
        advice = np.array([self._advice[n] for n in kept])
        # Priors lead straight to fast schedules, between which ranks would mostly show noise.
        scores = (speed_scores if self._experience.priors else rank_scores)(seconds)[kept]
        amplitude = _ADVISED_AMPLITUDE if advice.size else 1.0
        axes = self._axes(rows, advice)
        self._process = GaussianProcess(axes, scores, self._corrections, amplitude)
        due = min(self._fitted_at * _REFIT_GROWTH, self._fitted_at + _REFIT_EVERY)
        if count >= max(due, _FEWEST_TO_FIT):
            self._corrections, self._fitted_at = self._process.fit(), count
        self._score_to_beat = float(scores.min())
        if pending:
            more = self.table.rows(pending)
            more_advice = self._advice_on(more)
            scores = np.concatenate([scores, self._process.mean(self._axes(more, more_advice))])
            axes = self._axes(np.vstack([rows, more]), np.vstack([advice, more_advice]))
            self._process = GaussianProcess(axes, scores, self._corrections, amplitude)

    def gains(self, rows: Any, features: Sequence[Features] = ()) -> Any:
        """The expected gain of a trial of each row, whose `features` may be known."""
        axes = self._axes(rows, self._advice_on(rows, features))
        return self._process.expected_gain(axes, self._score_to_beat)

    def _advice_on(self, rows: Any, features: Sequence[Features] = ()) -> Any:
        """A column of scores from each prior, and one from the cost model."""
        columns = [prior.scores(rows, self.table) for prior in self._experience.priors]
        if model := self._experience.cost_model:
            columns.append(model.scores(rows, self.table, self._default, features))
        return np.array(columns).reshape(len(columns), len(rows)).T

    def _axes(self, rows: Any, advice: Any) -> dict[str, Axis]:
        beliefs = np.array([_ADVICE_WEIGHT, _ADVICE_SLOPE, _ADVICE_DOUBT]) / max(advice.shape[1], 1)
        advisers = {f"adviser {n}": Axis(column, *beliefs) for n, column in enumerate(advice.T)}
        hunch = 0 if self._experience.priors else max(1 - len(self.outcomes) / _HUNCH_TRIALS, 0)
        return self.table.axes(rows, hunch * _UNEVEN_SLOPE) | advisers
