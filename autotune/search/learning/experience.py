"""The trials of other studies, ready for a search to learn from."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from autotune.results.history import History
from autotune.results.records import Trial
from autotune.search.learning.priors import Prior
from autotune.search.strategies import Outcome
from autotune.search_spaces.knobs import Knob

if TYPE_CHECKING:
    from autotune.search.learning.cost_model import CostModel

Studies: TypeAlias = Sequence[Sequence[Outcome]]

_MOST_PRIORS, _MOST_PRIOR_TRIALS = 6, 500
# A study with fewer trials ranks nothing. The same goes for a cost model with fewer examples.
_FEWEST_TRIALS, _FEWEST_EXAMPLES = 5, 60
# These keep the start of a search short, however large the database is.
_MOST_STUDIES, _MOST_EXAMPLES = 24, 150
# Loading and training the cost model takes about two seconds, which a short search cannot spare.
_WORTH_TRAINING = 15.0


class Experience:
    """`related` gives studies of the same kernel, and `unrelated` those of others.

    Nothing is read or trained until a strategy asks for it.
    """

    def __init__(
        self, related: Callable[[], Studies] = tuple, unrelated: Callable[[], Studies] = tuple
    ) -> None:
        self._read_related, self._read_unrelated = related, unrelated

    @staticmethod
    def stored(history: History, seconds: float) -> Experience:
        """What the database has for a search that may take so many `seconds`."""

        def related() -> Studies:
            found = history.related_trials(_FEWEST_TRIALS, _MOST_PRIORS, _MOST_PRIOR_TRIALS)
            return list(map(outcomes_of, found))

        def unrelated() -> Studies:
            found = history.unrelated_trials(_FEWEST_TRIALS, _MOST_STUDIES, _MOST_EXAMPLES)
            return list(map(outcomes_of, found))

        return Experience(related, unrelated if seconds >= _WORTH_TRAINING else tuple)

    @cached_property
    def _related(self) -> Studies:
        return [study for study in self._read_related() if len(study) >= _FEWEST_TRIALS]

    @cached_property
    def priors(self) -> list[Prior]:
        return [prior for prior in map(Prior, self._related) if prior.table.knobs]

    @cached_property
    def cost_model(self) -> CostModel | None:
        """None while the priors hold nearly all that there is to learn."""
        unrelated = [study for study in self._read_unrelated() if len(study) >= _FEWEST_TRIALS]
        if sum(map(len, unrelated)) < _FEWEST_EXAMPLES:
            return None
        from autotune.search.learning.cost_model import CostModel  # scikit-learn is slow to import

        return CostModel([_thinned(study) for study in (*self._related, *unrelated)])


def _thinned(study: Sequence[Outcome]) -> list[Outcome]:
    """The first trial is the default, which the others are judged against."""
    return [study[0], *random.Random(0).sample(study[1:], min(len(study), _MOST_EXAMPLES) - 1)]


def outcomes_of(trials: Iterable[Trial]) -> list[Outcome]:
    """A failure counts as ten times the slowest time. A study with no time at all gives nothing."""
    trials = list(trials)
    slowest = max((trial.seconds or 0 for trial in trials), default=0)
    outcomes: list[Outcome] = []
    offered: list[Knob] = []
    for number, trial in enumerate(trials if slowest > 0 else ()):
        # An exhaustive table has the same knobs in a great many rows.
        if not number or trial.offered != trials[number - 1].offered or not _fits(trial, offered):
            offered = trial.offered_knobs()
        seconds = trial.seconds or 10 * slowest
        outcomes.append(Outcome(offered, trial.knobs, seconds, features=trial.features))
    return outcomes


def _fits(trial: Trial, offered: Iterable[Knob]) -> bool:
    return all(trial.knobs.get(knob.name) in knob.options for knob in offered)
