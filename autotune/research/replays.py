"""Stored trials without a device: samplers replayed on them, and studies for optuna-dashboard."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import optuna
import pandas as pd
from optuna.distributions import IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState, create_trial
from sqlalchemy.exc import SQLAlchemyError

from autotune.ir.errors import DatabaseError, UsageError
from autotune.kernels.api import require_count
from autotune.research.recordings import Playback, Recording, studies_of, trial_of
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import sizes_text
from autotune.results.tables import STUDY_COLUMNS, trial_table
from autotune.search.learning.experience import Experience
from autotune.search.optuna_trials import Parameters, quiet_optuna
from autotune.search.samplers import make_strategy
from autotune.search.strategies import Proposal


def replay(
    trials: pd.DataFrame,
    sampler: str | Callable[[int], BaseSampler] = "guided",
    *,
    seeds: Iterable[int] = range(5),
    length: int | None = None,
    prior: Iterable[pd.DataFrame] = (),
) -> pd.DataFrame:
    """Search one study's recorded trials: each proposal gets the time of the nearest unvisited one.

    `sampler` is a name, or a function from a seed to a sampler. The guided search first learns from
    the tables in `prior`, as it does from a database. Gives `seed`, `trial`, `seconds` and
    `best_seconds`.
    """
    if length:
        require_count("length", length, 1)
    studies = studies_of(trials, "`trials`")
    if len(studies) != 1 or not studies[0].outcomes:
        raise UsageError("a replay needs the trials of one study, and some of them timed")
    (recording,) = studies
    experience, steps = _experience(recording, prior), []
    with quiet_optuna():
        for seed in seeds:
            playback, made = (
                Playback(recording),
                sampler if isinstance(sampler, str) else sampler(seed),
            )
            strategy = make_strategy(made, seed, experience, playback.look)
            for number in range(1, min(length or len(trials), len(trials)) + 1):
                (proposal,) = strategy.propose(1) if number > 1 else [Proposal({})]
                strategy.observe(outcome := playback.visit(proposal))
                steps.append((seed, number, outcome.seconds))
    table = pd.DataFrame(steps, columns=["seed", "trial", "seconds"])
    return table.assign(best_seconds=table.groupby("seed")["seconds"].cummin())


def _experience(recording: Recording, prior: Iterable[pd.DataFrame]) -> Experience:
    if isinstance(prior, pd.DataFrame | str) or not isinstance(prior, Iterable):
        raise UsageError("`prior` must be a list of trial tables: put a single one in brackets")
    others = [study for table in prior for study in studies_of(table, "each table in `prior`")]
    related = [study.outcomes for study in others if study.is_like(recording)]
    unrelated = [study.outcomes for study in others if not study.is_like(recording)]
    return Experience(lambda: related, lambda: unrelated)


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
        params, distributions = parameters.values(
            offered := trial_of(row).offered_knobs(), row["knobs"]
        )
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
