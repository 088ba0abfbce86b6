"""What the same kernel's trials on another device, or at other sizes, say of a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from autotune.search.learning.gaussian_process import GaussianProcess, speed_scores
from autotune.search.learning.settings import KnobTable, point_of
from autotune.search.strategies import Outcome

# Guesses rest on so many of the best trials, and as many others.
_KEPT = 64
_BEST_SCORE = -2.0


class Prior:
    """The trials of another study, as `rows` of its `table`, the fastest first."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        outcomes, self.table = list(outcomes), KnobTable()
        self.table.add(dict.fromkeys(knob for outcome in outcomes for knob in outcome.offered))
        outcomes.sort(key=lambda outcome: outcome.seconds)
        self.rows = self.table.rows([point_of(each.offered, each.knobs) for each in outcomes])
        scores = speed_scores(np.array([outcome.seconds for outcome in outcomes]))
        # A larger study has a more extreme best, but is no more like this one for that.
        self._scores = scores * _BEST_SCORE / min(scores[0], _BEST_SCORE)
        rows = map(tuple, self.table.filled(self.rows).tolist())
        self._recorded = dict(zip(rows, self._scores.tolist(), strict=True))

    def scores(self, rows: Any, table: KnobTable) -> Any:
        """Lower is faster. They are the recorded ones where there are any, and else guesses."""
        rows = self.table.filled(self.table.translated(rows, table))
        scores = np.array([self._recorded.get(tuple(row), np.nan) for row in rows.tolist()])
        if (unknown := np.isnan(scores)).any():
            scores[unknown] = self._process.mean(self.table.axes(rows[unknown]))
        return scores

    @cached_property
    def _process(self) -> GaussianProcess:
        count = len(self.rows)
        others = np.random.default_rng(0).permutation(np.arange(_KEPT, count))[:_KEPT]
        kept = [*range(min(_KEPT, count)), *others]
        process = GaussianProcess(self.table.axes(self.rows[kept]), self._scores[kept], {})
        process.fit()
        return process
