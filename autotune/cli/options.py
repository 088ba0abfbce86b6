"""The arguments and options that several commands take."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

KernelSpec = Annotated[str, Argument(metavar="FILE[:FUNC]", help="The kernel's file and function.")]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="N=1024", help="Set a parameter of `inputs`; may be repeated."),
]
Inputs = Annotated[
    str | None,
    Option(metavar="FILE:FUNC", help="The function that makes the arguments, if not `inputs`."),
]
TargetName = Annotated[str | None, Option("--target", metavar="T", help="auto, cpu, cuda or hip.")]
Arch = Annotated[
    str | None,
    Option(metavar="NAME", help="The GPU to assume where there is none: sm_90, gfx90a, ..."),
]
Emulate = Annotated[
    bool, Option("--emulate", help="Run GPU code on the CPU. Its records never serve a real GPU.")
]
Objective = Annotated[
    str | None,
    Option(
        metavar="device|host",
        help="Use `device` if your arrays will live on the GPU: it ranks the kernels alone. "
        "`host` counts the transfers too. The default follows the inputs.",
    ),
]
Db = Annotated[
    str | None,
    Option(metavar="FILE|URL", help="The database; else AUTOTUNE_DB, else the user's own."),
]
Seed = Annotated[int | None, Option(metavar="N", help="Makes the draws repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]


Defines = Annotated[
    list[str] | None, Option("-D", "--define", metavar="NAME[=VALUE]", help="A macro for a C file.")
]
Includes = Annotated[
    list[str] | None,
    Option("-I", "--include", metavar="FOLDER", help="Where a C file's headers are."),
]


Ray = Annotated[str | None, Option(metavar="local|ADDRESS", help="Compile and time through Ray.")]
