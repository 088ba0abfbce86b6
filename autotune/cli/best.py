from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from autotune.cli.loading import load_kernel
from autotune.cli.options import Db, Inputs, Json, KernelSpec, Sizes, TargetName
from autotune.cli.output import print_json, record_json, record_text
from autotune.ir.errors import AutotuneError
from autotune.kernels.api import lookup, prepare
from autotune.targets.artifact import generate


def best(
    kernel: KernelSpec,
    size: Sizes = None,
    inputs: Inputs = None,
    target: TargetName = None,
    db: Db = None,
    source: Annotated[bool, typer.Option("--source", help="Print the generated code.")] = False,
    json: Json = False,
) -> None:
    """Show the stored schedule for these sizes."""
    function, arguments = load_kernel(kernel, size, inputs)
    _, call = prepare(function, arguments)
    machine, name = call.target(target or function.target), call.program.name
    record = lookup(function, arguments, target=target, db=db)
    if record is None:
        raise AutotuneError(
            f"nothing is stored for `{name}` on {machine.device or machine.name}: run `autotune tune` first"
        )
    record = replace(record, schedule=record.schedule.in_terms_of(call.program))
    code = (
        generate(record.schedule.apply(call.program, machine.gpu), machine).source if source else ""
    )
    if json:
        print_json(record_json(name, record) | ({"source": code} if source else {}))
    else:
        print(code if source else record_text(name, record))
