from __future__ import annotations

import json as json_module
import sys
from typing import Annotated

import typer

from autotune.cli.options import Arch, Json, KernelOptions, Seed, expand_options
from autotune.cli.output import indented, print_json
from autotune.measure.workload import Status


@expand_options
def check(
    options: KernelOptions,
    emulate: Annotated[bool, typer.Option("--emulate", hidden=True)] = False,  # It always emulates.
    arch: Arch = None,
    count: Annotated[
        int, typer.Option("--count", "--trials", metavar="N", min=1, help="How many schedules.")
    ] = 10,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Build and verify sampled schedules. GPU ones run on the emulator: use small sizes."""
    from autotune.search import checks  # the other commands start faster without Optuna

    function, arguments = options.load()
    results = []
    for result in checks.check(
        function, arguments, count=count, seed=seed, arch=arch, **options.keywords
    ):
        results.append(result)
        print(f"schedule {len(results)}: {result.status}", file=sys.stderr)
    failed = [result for result in results if result.status is not Status.OK]
    if json:
        rows = [{**vars(r), "schedule": json_module.loads(r.schedule.to_json())} for r in results]
        print_json({"checked": len(results), "failed": len(failed), "schedules": rows})
    else:
        for result in failed:
            print(f"{result.status}: {result.reason}\n{indented(result.schedule)}")
        agreeing = f"{len(results) - len(failed)} of {len(results)} schedules"
        print(f"{agreeing} agree with the loops as written, on {results[0].device}")
    raise typer.Exit(bool(failed))
