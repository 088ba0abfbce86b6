"""The commands that read or fill a database without running a kernel."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import Db, Json
from autotune.cli.output import print_json
from autotune.ir.errors import UsageError
from autotune.results.location import locate_database


def _write(text: str, output: Path | None, db: str | None) -> None:
    if output is None:
        sys.stdout.write(text)
        return
    if (
        isinstance(place := locate_database(db), Path)
        and output.exists()
        and output.samefile(place)
    ):
        raise UsageError(f"{output} is the database itself: choose another file")
    try:
        output.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    print(f"Wrote {output}", file=sys.stderr)


def export(
    db: Db = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Else standard output.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Every trial as CSV instead.")] = False,
    optuna: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Copy the studies there instead, for optuna-dashboard."),
    ] = None,
    t4: Annotated[
        bool, typer.Option("--t4", help="One study's trials as T4 results instead.")
    ] = False,
    study: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="For --t4: part of its kernel, sizes, device or experiment."
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Write the best schedules as JSON."""
    if optuna:
        from autotune.research.replays import to_optuna

        print("\n".join(to_optuna(optuna if "://" in optuna else f"sqlite:///{optuna}", db)))
    elif t4:
        from autotune.research.t4_writing import t4_text
        from autotune.results.tables import matching_trials

        _write(t4_text(matching_trials(db, study or ())), output, db)
    elif csv:
        from autotune.results.tables import trials_csv

        _write(trials_csv(db), output, db)
    else:
        from autotune.results.exchange import export_records

        _write(export_records(db), output, db)


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `export` wrote.")],
    db: Db = None,
    json: Json = False,
) -> None:
    """Merge exported records. A pinned record stays, and else the faster one."""
    from autotune.results.exchange import import_records

    outcomes = import_records(file, db)
    if json:
        print_json(outcomes)
    else:
        print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))


def report(
    db: Db = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE")] = Path("report.html"),
    json: Json = False,
) -> None:
    """Write one HTML page about everything that has been tuned."""
    from autotune.results.report import report as page

    _write(page(db), output, db)
    if json:
        print_json({"report": str(output)})
