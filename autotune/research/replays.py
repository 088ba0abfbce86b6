"""Stored trials without a device: samplers replayed on them, and studies for optuna-dashboard."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState, create_trial
from sqlalchemy.exc import SQLAlchemyError

from autotune.ir.errors import DatabaseError, UsageError
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import Trial, sizes_text
from autotune.results.tables import STUDY_COLUMNS, trial_table
from autotune.search.optuna_trials import Parameters, quiet_optuna
from autotune.search.samplers import make_strategy
from autotune.search.strategies import Outcome, Proposal
from autotune.search_spaces.knobs import Knob, Moves, moves_of
from autotune.transformations import Schedule


def _offered(row: Mapping[Any, Any]) -> list[Knob]:
    trial = Trial(row["number"], "", Schedule(), knobs=row["knobs"], offered=row["offered"])
    return trial.offered_knobs()


def _distance(asked: Moves, recorded: Moves, offered: list[Knob]) -> float:
    """Over the knobs that the recorded trial had: another choice counts like two steps of a size."""
    total = 0.0
    for knob in offered:
        first, second = (
            moves.get(knob.key, knob.move_to(knob.default)) for moves in (asked, recorded)
        )
        total += (
            abs(int(first) - int(second)) ** 0.5 if knob.is_ordered else 1.4 * (first != second)
        )
    return total / max(len(offered), 1)


def replay(
    trials: pd.DataFrame,
    sampler: str | Callable[[int], BaseSampler] = "guided",
    *,
    seeds: Iterable[int] = range(5),
    length: int | None = None,
) -> pd.DataFrame:
    """Search one study's recorded trials: each proposal gets the time of the nearest unvisited one.

    `sampler` is a name, or a function from a seed to a sampler. Gives `seed`, `trial`, `seconds`
    and `best_seconds`.
    """
    if (
        len(trials.filter([*STUDY_COLUMNS, "sizes"]).map(str).drop_duplicates()) != 1
        or not trials["seconds"].notna().any()
    ):
        raise UsageError("a replay needs the trials of one study, and some of them timed")
    rows = trials.fillna({"seconds": 10 * trials["seconds"].max()}).to_dict("records")
    points = [(moves_of(offered := _offered(row), row["knobs"]), offered, row) for row in rows]
    steps = []
    with quiet_optuna():
        for seed in seeds:
            strategy = make_strategy(sampler if isinstance(sampler, str) else sampler(seed), seed)
            left = list(points)
            for number in range(1, min(length or len(points), len(points)) + 1):
                (proposal,) = strategy.propose(1) if number > 1 else [Proposal({})]
                distances = [
                    _distance(proposal.moves, moves, offered) for moves, offered, _ in left
                ]
                _, offered, row = left.pop(distances.index(min(distances)))
                strategy.observe(Outcome(offered, row["knobs"], row["seconds"], proposal))
                steps.append((seed, number, row["seconds"]))
    table = pd.DataFrame(steps, columns=["seed", "trial", "seconds"])
    return table.assign(best_seconds=table.groupby("seed")["seconds"].cummin())


def to_optuna(storage: str, db: Location = None) -> list[str]:
    """Copy every study to an Optuna storage URL, adding the trials that it lacks. Gives their names."""
    database, names = Database(db), []
    database.require_existing()
    table = trial_table(database)
    keys = [*STUDY_COLUMNS, table["sizes"].map(sizes_text)]
    try:
        with quiet_optuna():
            for key, group in table.groupby(keys, sort=False):
                kernel, fingerprint, _, device, objective, experiment, sizes = map(str, key)
                name = f"{kernel} ({sizes}) on {device}, {objective} {fingerprint[:8]}"
                names.append(f"{name}, {experiment}" if experiment else name)
                study = optuna.create_study(
                    storage=storage, study_name=names[-1], direction="minimize", load_if_exists=True
                )
                study.add_trials(_as_optuna(group)[len(study.get_trials(deepcopy=False)) :])
    except (SQLAlchemyError, ImportError, RuntimeError) as error:
        raise DatabaseError(
            f"cannot write Optuna's storage: {getattr(error, 'orig', None) or type(error).__name__}"
        ) from None
    return names


def _as_optuna(trials: pd.DataFrame) -> list[optuna.trial.FrozenTrial]:
    """Sizes appear with their values, not as steps from their defaults."""
    found, parameters = [], Parameters()
    for row in trials.to_dict("records"):
        params, distributions = parameters.values(offered := _offered(row), row["knobs"])
        for knob in (knob for knob in offered if knob.is_ordered):
            name, _ = parameters.of(knob)
            params[name] = row["knobs"][knob.name]
            distributions[name] = IntDistribution(int(min(knob.options)), int(max(knob.options)))
        is_timed = row["seconds"] > 0
        found.append(
            create_trial(
                state=TrialState.COMPLETE if is_timed else TrialState.FAIL,
                value=row["seconds"] if is_timed else None,
                params=params,
                distributions=distributions,
                user_attrs={name: row[name] for name in ("status", "reason", "schedule")},
            )
        )
    return found
