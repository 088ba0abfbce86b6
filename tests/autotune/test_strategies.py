"""Budgets, strategies, and knobs as Optuna's parameters."""

import math
import time

import optuna
import pytest

import autotune
from autotune.ir.nodes import Loop, Mode
from autotune.ir.tree import find_all
from autotune.search.budget import Budget
from autotune.search.optuna_trials import SamplerStrategy
from autotune.search.strategies import Outcome, Proposal
from autotune.search_spaces.knobs import Knob
from tests import kernels


def test_a_strategy_draws_many_programs_and_chooses_among_them():
    observed = []

    class OnlyUnrolled:
        def __init__(self, draw):
            self.draw = draw

        def propose(self, count):
            if len(observed) > 1:
                return []
            knobs = observed[0].offered
            drafts = self.draw({k.key: k.move_to(option)} for k in knobs for option in k.options)
            unrolled = [
                d
                for d in drafts
                if any(s.mode is Mode.UNROLLED for s in find_all(d.program.body, Loop))
            ]
            assert 0 < len(unrolled) < len(drafts)
            return [Proposal(unrolled[0].moves, note="mine")]

        def observe(self, outcome):
            observed.append(outcome)

    trials = autotune.tune(
        kernels.scale, kernels.pair(), target="cpu", trials=9, strategy=OnlyUnrolled
    ).trials
    assert list(trials["schedule"].str.contains("LoopUnrolling")) == [False, True]
    assert [outcome.proposal.note for outcome in observed] == [None, "mine"]
    assert [outcome.knobs for outcome in observed] == list(trials["knobs"])
    assert trials["provenance"][0]["sampler"] == "OnlyUnrolled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": 3}, "must be a class or function"),
        ({"strategy": list, "sampler": "tpe"}, "not both"),
    ],
)
def test_a_wrong_strategy(options, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.tune(kernels.scale, kernels.pair(), **options)


def test_a_sampler_copes_with_a_knob_whose_choices_change():
    strategy = SamplerStrategy(optuna.samplers.TPESampler(seed=0, n_startup_trials=2))
    for options in (("a", "b"), ("a", "b", "c"), ("b", "a")):
        strategy.observe(Outcome([Knob("way", options, options[0])], {"way": options[1]}, 1.0))
    for proposal in strategy.propose(2):
        assert list(proposal.note.params) == ["way", "way (a | b | c)", "way (b | a)"]
        assert proposal.moves.keys() <= {"way"}


def test_a_sampler_knows_a_size_by_its_name():
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.PartialFixedSampler(
            {"k:unroll": 1}, optuna.samplers.RandomSampler(0)
        )
    strategy = SamplerStrategy(sampler)
    knob = Knob("k:unroll", (1, 2, 4), 1, key="nest 1 reduction: unroll")
    strategy.observe(Outcome([knob], {knob.name: 1}, 1.0))
    assert [proposal.moves for proposal in strategy.propose(9)] == [{knob.key: 1}] * 9


def trials_allowed(budget, outcomes):
    for count, outcome in enumerate(outcomes):
        if not budget.allows_more():
            return count
        budget.charge(outcome)
    return math.inf


def test_a_budget_ends_by_count_time_patience_or_repeats():
    gaining = [Outcome([], {}, 0.9**n) for n in range(200)]
    assert trials_allowed(Budget(7, math.inf, math.inf), gaining) == 7
    assert trials_allowed(Budget(7, time.monotonic() - 1, math.inf), gaining) == 1
    assert trials_allowed(Budget(math.inf, math.inf, 3), gaining[:5] + gaining) == 8
    assert (
        trials_allowed(Budget(7, math.inf, 3), [Outcome([], {}, 1.0, is_repeat=True)] * 200) == 100
    )
