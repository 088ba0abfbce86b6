from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from autotune.cli.options import Db, Json, Ray, Wait
from autotune.cli.output import print_json, record_json, resumable, suggest_device_objective
from autotune.results.records import gain_text

if TYPE_CHECKING:
    from autotune.batches.dispatch import BatchProgress, JobResult

_MOST_ROWS = 16


def batch(
    jobs: Annotated[
        Path, typer.Argument(metavar="JOBS.toml", help="The kernels, sizes and budgets.")
    ],
    db: Db = None,
    ray: Ray = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds for the whole run.")
    ] = None,
    wait: Wait = None,
    portability: Annotated[
        bool, typer.Option("--portability", help="Then time each model's best on the others.")
    ] = False,
    json: Json = False,
) -> None:
    """Tune many kernels, on this machine or a Ray cluster. Running again resumes."""
    from autotune.batches import api  # the other commands start faster without Optuna

    with resumable(), display_jobs() as progress:
        results = api.batch(
            jobs,
            db=db,
            ray=ray,
            timeout=timeout,
            progress=progress,
            wait=wait,
            portability=portability,
        )
    unspecified = [r.best for r in results if r.best and not r.job.objective]
    suggest_device_objective(unspecified, 'objective = "device"')
    if json:
        print_json(
            [
                {
                    **{key: getattr(result, key) for key in ("name", "device", "status", "reason")},
                    "trials": result.progress.trials,
                    "best": result.best and record_json(result.name, result.best),
                }
                for result in results
            ]
        )
    else:
        print("\n".join(map(_line, results)))
    raise typer.Exit(any(result.status == "failed" for result in results))


def _line(result: JobResult) -> str:
    gain = f", {result.speedup:.2f}x" if result.speedup else ""
    if result.best and result.best.gain:
        gain += f", {gain_text(result.best.gain, result.best.gain_interval)}"
    outcome = result.reason or f"{result.progress.trials} trials{gain}"
    return (
        f"{result.status}: {result.name}{f' on {result.device}' * bool(result.device)}: {outcome}"
    )


def _summary(state: BatchProgress) -> str:
    counts = ", ".join(
        f"{n} {status}" for status, n in Counter(r.status for r in state.jobs).items()
    )
    left = (
        ""
        if state.seconds_left is None
        else f"; about {timedelta(seconds=round(state.seconds_left))} left"
    )
    return f"{counts}; {state.devices} devices {state.device_use:.0%} busy{left}"


def _table(state: BatchProgress) -> Table:
    table = Table(
        "Job", "Device", "Status", "Trials", "Speed-up", caption=_summary(state), box=None
    )
    order = ("running", "failed", "waiting", "done", "skipped")
    for result in sorted(state.jobs, key=lambda r: order.index(r.status))[:_MOST_ROWS]:
        trials = f"{result.progress.trials}/{result.job.trial_budget}".removesuffix("/None")
        gain = f"{result.speedup:.2f}x" if result.speedup else ""
        table.add_row(*map(Text, (result.name, result.device, result.status, trials, gain)))
    return table


@contextmanager
def display_jobs() -> Iterator[Callable[[BatchProgress], None]]:
    """A live table on a terminal; elsewhere a line whenever a job starts or ends."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda state: live.update(_table(state), refresh=True)
        return
    known: dict[int, tuple[str, bool]] = {}

    def log(state: BatchProgress) -> None:
        for result in state.jobs:
            # A job that waits has a reason only while no node has its device.
            if known.get(id(result), ("waiting", False)) != (
                now := (result.status, bool(result.reason))
            ):
                known[id(result)] = now
                print(f"{_line(result)} [{_summary(state)}]", file=sys.stderr, flush=True)

    yield log
