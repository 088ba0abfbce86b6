"""A scheduled program as source text, with all that is needed to call it."""

from __future__ import annotations

import hashlib

from autotune.ir.expr import Check, Expr
from autotune.ir.immutable import node
from autotune.ir.kernels import launch_of
from autotune.ir.nodes import Assign, Container, HostOptions, LibraryCall, Program
from autotune.ir.templates import LaunchShape, Setting
from autotune.ir.tree import find_all, walk_paths, written_names
from autotune.targets.library_calls import CallSignature, signature_of
from autotune.targets.machine import Target
from autotune.targets.plan import DevicePlan
from autotune.targets.templates.parameters import Parameter


@node
class HandWritten:
    """What it takes to compile and call a template's function, for these `knobs`."""

    entry: str
    flags: tuple[str, ...]
    knobs: tuple[tuple[str, Setting], ...]
    launch: LaunchShape | None
    parameters: tuple[Parameter, ...]


@node
class Artifact:
    """Generated code. A failed check is reported by its position in `checks`, counted from 1.

    The host code takes the addresses of the `containers`. It has a `plan` if it uses a device.
    `timed_nests` names a loop in each nest that is timed by itself.
    """

    target: Target
    host_source: str
    device_source: str
    plan: DevicePlan | None
    containers: tuple[Container, ...]
    results: tuple[Container, ...]
    symbols: tuple[str, ...]
    assumptions: tuple[Expr, ...]
    written: frozenset[str]
    checks: tuple[Check, ...]
    strict_fp: bool
    computes_on_host: bool
    timed_nests: tuple[str, ...]
    options: HostOptions
    hand_written: HandWritten | None = None
    library_calls: tuple[CallSignature, ...] = ()

    @property
    def source(self) -> str:
        """The source of the GPU kernels on a GPU target, and otherwise the C code."""
        tiles = (kernel.source for kernel in (self.plan.tile_kernels if self.plan else ()))
        return "".join([self.device_source, *tiles]) if self.target.gpu else self.host_source

    @property
    def transferred(self) -> set[str]:
        """The arrays that have a side on the host and one on the device."""
        buffers = self.plan.buffers if self.plan else ()
        return {c.name for c in buffers} & {c.name for c in self.containers}

    @property
    def digest(self) -> str:
        text = f"{self.host_source}\0{self.device_source}\0{self.plan}"
        text += f"\0{self.hand_written}" if self.hand_written else ""
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def generate(program: Program, target: Target) -> Artifact:
    """Lower a scheduled program, verify it and print it."""
    # Imported here, since a process that runs a bundle needs only the class above.
    from autotune.targets.codegen.device import DeviceWriter
    from autotune.targets.codegen.device_calls import DeviceCallWriter
    from autotune.targets.codegen.host import HostWriter, passed_containers
    from autotune.targets.lowering import lower
    from autotune.targets.lowering.memory import uses_device
    from autotune.targets.templates.calling import generate_template

    if program.template:
        return generate_template(program, program.template, target)
    program = lower(program, target)
    host, body = HostWriter(program), program.body
    if target.gpu and uses_device(program):
        host.device_calls = DeviceCallWriter(
            host, DeviceWriter(program, host.faults, target.name, target.gpu)
        )
    host_source = host.source()
    return Artifact(
        target,
        host_source,
        host.device_calls.device.source() if host.device_calls else "",
        host.device_calls.plan(body) if host.device_calls else None,
        tuple(passed_containers(program)),
        tuple(program.containers[name] for name in program.results),
        program.symbols,
        program.assumptions,
        written_names(program.body),
        tuple(host.faults),
        program.strict_fp,
        any(
            (isinstance(s, LibraryCall) or (isinstance(s, Assign) and s.target.args))
            and not launch_of(path)
            for s, path in walk_paths(body)
        )
        or not host.device_calls,
        tuple(host.timed_nests.values()),
        program.options,
        library_calls=tuple(map(signature_of, find_all(body, LibraryCall))),
    )
