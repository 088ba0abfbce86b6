"""The default search: draw many schedules, rank them by all that is known, and measure the best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from autotune.search.learning.experience import Experience
from autotune.search.learning.features import Features
from autotune.search.learning.gaussian_process import one_thread
from autotune.search.learning.ranking import Ranking
from autotune.search.learning.settings import Point, point_of
from autotune.search.strategies import Look, Outcome, Preview, Proposal
from autotune.search_spaces.knobs import Moves

_NEIGHBOURS, _STRANGERS, _BEST_OF_A_PRIOR = 200, 100, 60
_PARENTS, _PARENT_RANK = 8, 1.5
# Priors lead to the right hill, but its peak lies a little apart on each device. So with them some
# proposals are careful: they move just one knob of a trial that is among the best.
_CAREFUL_FROM, _CAREFUL_ELSE, _CENTRES = 8, 0.15, 2
# Most are, for some trials after a real gain, since its surroundings are still unknown.
_CAREFUL_AFTER_GAIN, _FRESH_TRIALS, _REAL_GAIN = 0.8, 24, 0.95
# A draft costs a good part of a trial. It tells most at first, when there are few timings.
_MOST_DRAFTS, _TRIALS_PER_DRAFT, _KEPT_DRAFTS = 4, 5, 100
# A space with constraints, such as a recorded one, answers many moves with some other schedule.
_MOST_DETOURS, _USUAL_DETOURS = 24, 0.05


class GuidedStrategy:
    """Without a `model` it takes the first new neighbour that it draws.

    `look` shows what some moves give before they are measured. A strategy that `is_partial` is told
    of some of the knobs, and moves no others.
    """

    def __init__(
        self,
        seed: int | None,
        model: bool = True,
        experience: Experience | None = None,
        look: Look | None = None,
        is_partial: bool = False,
    ) -> None:
        self._random, self._has_model = np.random.default_rng(seed), model
        self._experience = experience if experience and model else Experience()
        self._look, self._is_partial = look, is_partial
        self._ranking = Ranking(self._experience)
        self._tried: set[frozenset[tuple[str, Any]]] = set()
        self._pending: list[tuple[Proposal, Point]] = []
        self._drafted: set[frozenset[tuple[str, Any]]] = set()
        self._drafts: list[Preview] = []
        self._asked = self._detours = 0

    def propose(self, count: int) -> list[Proposal]:
        if count and not self._ranking.table.knobs:
            return [Proposal({})] * count
        with one_thread():
            return [self._next() for _ in range(count)]

    def observe(self, outcome: Outcome) -> None:
        self._ranking.add(outcome)
        self._tried.add(_key(outcome.moves))
        if outcome.proposal:
            self._is_detour(outcome.proposal.moves, outcome)
            self._pending = [each for each in self._pending if each[0] is not outcome.proposal]
        else:
            # Whoever passes outcomes on without their proposals will never tell which have ended.
            self._pending.clear()

    def _next(self) -> Proposal:
        table = self._ranking.table
        for prior in () if self._is_partial else self._experience.priors:
            table.add(prior.table.knobs.values())
        # Equal times mean that the same code was reached twice.
        distinct = {trial.seconds: trial for trial in reversed(self._ranking.outcomes)}
        best = [distinct[seconds] for seconds in sorted(distinct)[:_PARENTS]]
        centres = best[:_CENTRES] if self._is_careful() else []
        rows, parents = self._candidates(best, centres)
        order = np.arange(len(rows))
        if self._has_model:
            self._prepare()
            order = self._ranked(rows, centres)
        ranked = ((table.moves(rows[n], parents[n].offered), rows[n]) for n in order)
        new = ((moves, row) for moves, row in ranked if _key(moves) not in self._tried)
        if draft := self._best_draft((moves for moves, _ in new), centres):
            moves, point = draft.moves, point_of(draft.offered, draft.knobs)
        else:
            # If all have been tried, a repeat tells the search that the space is running out.
            moves, row = next(new, None) or (table.moves(rows[0], parents[0].offered), rows[0])
            point = dict(zip(table.knobs, row, strict=False))
        self._tried.add(_key(moves))
        self._pending.append((Proposal(moves), point))
        return self._pending[-1][0]

    def _is_careful(self) -> bool:
        seconds = np.array([outcome.seconds for outcome in self._ranking.outcomes])
        if not self._experience.priors or len(seconds) < _CAREFUL_FROM:
            return False
        earlier = seconds[: max(len(seconds) - _FRESH_TRIALS, _CAREFUL_FROM)]
        is_fresh = seconds.min() < _REAL_GAIN * earlier.min()
        return bool(self._random.random() < (_CAREFUL_AFTER_GAIN if is_fresh else _CAREFUL_ELSE))

    def _prepare(self) -> None:
        self._ranking.prepare([point for _, point in self._pending])

    def _ranked(
        self, rows: Any, centres: Sequence[Outcome], features: Sequence[Features] = ()
    ) -> Any:
        """The rows' positions by expected gain, but first those one knob away from one of the `centres`."""
        table, gains = self._ranking.table, self._ranking.gains(rows, features)
        around = table.filled(table.rows([point_of(c.offered, c.knobs) for c in centres]))
        changes = (table.filled(rows)[:, None] != around).sum(axis=2)
        return np.lexsort((-gains, ~(changes == 1).any(axis=1)))

    def _candidates(
        self, best: Sequence[Outcome], centres: Sequence[Outcome]
    ) -> tuple[Any, list[Outcome]]:
        """Rows of settings, each with the trial that it was made from."""
        table, random = self._ranking.table, self._random
        count = _NEIGHBOURS + _STRANGERS * self._has_model
        ranks = np.minimum(random.exponential(_PARENT_RANK, count).astype(int), len(best) - 1)
        rows = table.rows([point_of(each.offered, each.knobs) for each in best])[ranks]
        offered = ~np.isnan(rows)
        # A neighbour has one knob drawn anew, and one more on average. A stranger has all of them.
        where = random.random(rows.shape) * offered.sum(axis=1, keepdims=True) < 1
        where[np.arange(count), np.argmax(random.random(rows.shape) * offered, axis=1)] = True
        where[_NEIGHBOURS:] = True
        parts = [table.changed(rows, where & offered, random)]
        parents = [best[rank] for rank in ranks]
        for centre in centres:
            parts.append(table.one_step_from(point_of(centre.offered, centre.knobs)))
            parents += [centre] * len(parts[-1])
        for prior in self._experience.priors:
            # Its best, and some from further down in case those are ruled out.
            further = random.exponential(4 * _BEST_OF_A_PRIOR, _BEST_OF_A_PRIOR // 3).astype(int)
            places = np.union1d(np.arange(_BEST_OF_A_PRIOR), _BEST_OF_A_PRIOR + further)
            parts.append(
                table.translated(prior.rows[places[places < len(prior.rows)]], prior.table)
            )
            parents += [best[0]] * len(parts[-1])
        return np.vstack(parts), parents

    def _best_draft(self, ranked: Iterator[Moves], centres: Sequence[Outcome]) -> Preview | None:
        """Look at the first few, if that tells more than their knobs do, and rank those again."""
        model = self._experience.cost_model
        wanted = _MOST_DRAFTS - len(self._ranking.outcomes) // _TRIALS_PER_DRAFT
        wanted = max(wanted, 0) if model and model.reads_features else 0
        has_detours = self._detours > _USUAL_DETOURS * self._asked
        if not (self._look and self._has_model and (wanted or has_detours)):
            return None
        wanted = max(wanted, 1)
        known = self._ranking.table.breadth
        new = islice(self._not_drafted(ranked), _MOST_DETOURS)
        while batch := list(islice(new, wanted)):
            for moves, draft in zip(batch, self._look(batch), strict=True):
                wanted -= not self._is_detour(moves, draft)
                self._ranking.table.add(draft.offered)
                self._drafts.append(draft)
        # Those that lose now have been paid for, and may win later.
        self._drafts = [d for d in self._drafts[-_KEPT_DRAFTS:] if _key(d.moves) not in self._tried]
        if not self._drafts:
            return None
        if self._ranking.table.breadth > known:
            self._prepare()
        rows = self._ranking.table.rows([point_of(d.offered, d.knobs) for d in self._drafts])
        features = [draft.features for draft in self._drafts]
        return self._drafts[int(self._ranked(rows, centres, features)[0])]

    def _not_drafted(self, ranked: Iterator[Moves]) -> Iterator[Moves]:
        for moves in ranked:
            if _key(moves) not in self._drafted:
                self._drafted.add(_key(moves))
                yield moves

    def _is_detour(self, moves: Moves, result: Preview | Outcome) -> bool:
        is_detour = any(
            k.value_after(moves.get(k.key)) != result.knobs[k.name] for k in result.offered
        )
        self._asked, self._detours = self._asked + 1, self._detours + is_detour
        return is_detour


def _key(moves: Moves) -> frozenset[tuple[str, Any]]:
    return frozenset(moves.items())
