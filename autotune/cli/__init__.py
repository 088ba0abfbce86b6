"""The `autotune` command."""

from __future__ import annotations

import sys
import warnings

import typer

from autotune.cli import (
    batch,
    best,
    bundle,
    check,
    compare,
    doctor,
    explain,
    records,
    schedules,
    tune,
)
from autotune.ir.errors import AutotuneError, UsageError

app = typer.Typer(
    help="Tune plain loops for the CPU or a GPU, and keep the best schedule.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(tune.tune, batch.batch, best.best, explain.explain, check.check, schedules.pin),
    *(
        schedules.ablate,
        records.report,
        compare.compare,
        records.export,
        records.import_,
        bundle.bundle,
        doctor.doctor,
    ),
):
    app.command(command.__name__.rstrip("_"))(command)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="autotune")
    except AutotuneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
