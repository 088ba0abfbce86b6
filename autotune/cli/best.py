from __future__ import annotations

import sys
from dataclasses import replace
from typing import Annotated

import typer

from autotune.cli.options import Db, Json, RunOptions, expand_options
from autotune.cli.output import print_json, record_json, record_text
from autotune.ir.errors import AutotuneError, UsageError
from autotune.kernels.api import aim, lookup
from autotune.kernels.c_source import CSource
from autotune.kernels.drop_in import drop_in
from autotune.kernels.drop_in import header as c_header
from autotune.kernels.gpu_drop_in import GpuDropIn
from autotune.targets.artifact import generate
from autotune.targets.templates.sources import macros_of, source_of


@expand_options
def best(
    options: RunOptions,
    db: Db = None,
    source: Annotated[
        bool, typer.Option("--source", help="Print the code, as a file to build.")
    ] = False,
    header: Annotated[
        bool, typer.Option("--header", help="Print the header that goes with --source.")
    ] = False,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="Print the schedule as JSON, for `pin`.")
    ] = False,
    json: Json = False,
) -> None:
    """Show the stored schedule for these sizes."""
    function, arguments = options.load()
    _, call, machine = aim(function, arguments, **options.keywords)
    name = call.program.name
    record = lookup(function, arguments, db=db, **options.keywords)
    if record is None:
        other, advice = "host" if call.program.resident else "device", "run `autotune tune` first"
        if lookup(function, arguments, db=db, **replace(options, objective=other).keywords):
            advice = f"there is a record for --objective {other}"
        raise AutotuneError(
            f"nothing is stored for `{name}` on {machine.device or machine.name}: {advice}"
        )
    record = replace(record, schedule=record.schedule.in_terms_of(call.program))
    code = ""
    if call.program.template and (source or header):
        template = record.schedule.replay(call.program).template
        assert template
        code = macros_of(template) if header else source_of(template, machine.name, emulated=True)
    elif machine.gpu and (source or header):
        file = GpuDropIn(call, record.schedule, machine)
        code = file.header() if header else file.source()
    elif isinstance(function.definition, CSource) and (source or header):
        definition = function.definition
        code = (
            c_header(definition) if header else drop_in(definition, call, record.schedule, machine)
        )
    elif header:
        raise UsageError("on the CPU, --header is for kernels in C: see `autotune bundle`")
    elif source:
        code = generate(record.schedule.replay(call.program), machine).source
    if schedule:
        print_json(record_json(name, record)["schedule"])
    elif json:
        print_json(record_json(name, record) | ({"source": code} if code else {}))
    elif code:
        sys.stdout.buffer.write(f"{code}\n".encode("utf-8", "surrogateescape"))
    else:
        print(record_text(name, record))
