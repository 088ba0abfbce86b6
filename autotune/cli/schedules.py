"""The commands that measure one given schedule."""

from __future__ import annotations

import json as json_module
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import Db, Json, RunOptions, expand_options
from autotune.cli.output import print_json, record_json, record_text
from autotune.ir.errors import UsageError
from autotune.transformations import Schedule

ScheduleFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="As `best --schedule` prints it; else the one in use."),
]


def _read(path: Path | None) -> Schedule | None:
    try:
        return Schedule.from_json(path.read_bytes()) if path else None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


@expand_options
def pin(
    options: RunOptions,
    db: Db = None,
    schedule: ScheduleFile = None,
    remove: Annotated[bool, typer.Option("--remove", help="Let tuning replace it again.")] = False,
    json: Json = False,
) -> None:
    """Check and time a schedule, and make it the one that calls run."""
    from autotune.research import schedules

    function, arguments = options.load()
    if remove:
        schedules.unpin(function, arguments, db=db, **options.keywords)
        print("null" if json else "Unpinned.")
        return
    record = schedules.pin(function, arguments, _read(schedule), db=db, **options.keywords)
    if json:
        print_json(record_json(function.definition.name, record))
    else:
        print(record_text(function.definition.name, record))


@expand_options
def ablate(
    options: RunOptions, db: Db = None, schedule: ScheduleFile = None, json: Json = False
) -> None:
    """Show how much slower a schedule runs without each of its steps."""
    from autotune.research import schedules

    function, arguments = options.load()
    table = schedules.ablate(function, arguments, _read(schedule), db=db, **options.keywords)
    if json:
        print_json(json_module.loads(table.to_json(orient="records")))
        return
    for row in table.to_dict("records"):
        cost = f"{row['slowdown']:.2f}x" if row["status"] == "ok" else row["status"]
        more = f", and the {row['also_dropped']} that need it" if row["also_dropped"] else ""
        print(f"{cost:>9} without {row['step']}{more}")
