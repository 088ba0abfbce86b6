"""The arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from autotune.kernels.kernel import Kernel
from autotune.kernels.loading import KernelFile, load_kernel

Arch = Annotated[
    str | None,
    Option(metavar="NAME", help="The GPU to assume where there is none: sm_90, gfx90a, ..."),
]
Db = Annotated[
    str | None,
    Option(metavar="FILE|URL", help="The database; else AUTOTUNE_DB, else the user's own."),
]
Seed = Annotated[int | None, Option(metavar="N", help="Makes the draws repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Ray = Annotated[str | None, Option(metavar="local|ADDRESS", help="Compile and time through Ray.")]

Wait = Annotated[
    float | None, Option(metavar="S", help="How long to wait for a device to join the cluster.")
]

# These fields are the arguments of `load_kernel`, in order. All the others go to the API.
_FOR_LOADING = ("kernel", "size", "inputs", "define", "include", "allow_tf32")


@dataclass(frozen=True)
class KernelOptions:
    """Every command that loads a kernel takes these."""

    kernel: Annotated[str, Argument(metavar="FILE[:FUNC]", help="The kernel's file and function.")]
    size: Annotated[
        list[str] | None,
        Option("--size", metavar="N=1024", help="Set a parameter of `inputs`; may be repeated."),
    ] = None
    inputs: Annotated[
        str | None,
        Option(metavar="FILE:FUNC", help="The function that makes the arguments, if not `inputs`."),
    ] = None
    define: Annotated[
        list[str] | None,
        Option("-D", "--define", metavar="NAME[=VALUE]", help="A macro for a C file."),
    ] = None
    include: Annotated[
        list[str] | None,
        Option("-I", "--include", metavar="FOLDER", help="Where a C file's headers are."),
    ] = None
    target: Annotated[str | None, Option(metavar="T", help="auto, cpu, cuda or hip.")] = None
    objective: Annotated[
        str | None,
        Option(
            metavar="device|host",
            help="Use `device` if your arrays will live on the GPU: it ranks the kernels alone. "
            "`host` counts the transfers too. The default follows the inputs.",
        ),
    ] = None
    allow_tf32: Annotated[
        bool, Option("--allow-tf32", help="Let tensor cores round a float32 product's operands.")
    ] = False

    def file(self) -> KernelFile:
        spec, _, inputs, defines, folders, allow_tf32 = (
            getattr(self, name) for name in _FOR_LOADING
        )
        return KernelFile(spec, inputs, defines or (), folders or (), allow_tf32)

    def load(self) -> tuple[Kernel, tuple[Any, ...]]:
        """Load the kernel and make its arguments."""
        return load_kernel(*(getattr(self, name) for name in _FOR_LOADING))

    @property
    def keywords(self) -> dict[str, Any]:
        """The options that the API takes, under the same names."""
        return {name: value for name, value in vars(self).items() if name not in _FOR_LOADING}


@dataclass(frozen=True)
class RunOptions(KernelOptions):
    """A command takes these if the user chooses between a real device and the emulator."""

    emulate: Annotated[
        bool,
        Option("--emulate", help="Run GPU code on the CPU. Its records never serve a real GPU."),
    ] = False


def expand_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's first parameter, a dataclass, in place of it."""
    first, *own = inspect.signature(command, eval_str=True).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        options = first.annotation(**{name: values.pop(name) for name in shared})
        command(options, **values)

    parameters = [*shared.values(), *own]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded
