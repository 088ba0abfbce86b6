"""The artifact of a template: its source for one setting of the knobs, and host code that calls it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autotune.ir.dtypes import C_TYPES, itemsize
from autotune.ir.errors import BuildError, IllegalScheduleError
from autotune.ir.expr import Sym
from autotune.ir.nodes import Container, HostOptions, Program, Storage
from autotune.ir.templates import Template
from autotune.targets.artifact import Artifact, HandWritten
from autotune.targets.entry import ENTRY_POINT, KERNEL_TABLE
from autotune.targets.gpu.device import SOURCES
from autotune.targets.machine import Target
from autotune.targets.plan import DevicePlan
from autotune.targets.templates.compiling import compile_function
from autotune.targets.templates.parameters import (
    Parameter,
    c_probe,
    gpu_probe,
    probed,
    require_fitting,
)
from autotune.targets.templates.sources import entry_of, source_of

# The user's macros are in force here, so every name of ours has a prefix.
_HEAD = f"int {ENTRY_POINT}(void **autotune_arrays, const long long *autotune_sizes"
_POINTER_BYTES = 8


def generate_template(program: Program, template: Template, target: Target) -> Artifact:
    """Unlike generated code, it is compiled at once: only then are its parameters known."""
    launch, entry = template.launch, entry_of(template)
    if launch and target.gpu and launch.shared_bytes > target.gpu.shared_bytes:
        raise IllegalScheduleError(
            f"it asks for {launch.shared_bytes} bytes of shared memory, and {target.gpu.arch} "
            f"has {target.gpu.shared_bytes}"
        )
    writer, count = _HostWriter(program, template), len(template.declarations)
    source = source_of(template, target.name, target.emulated) + '#line 1 "autotune"\n'
    if template.is_c:
        source += f"{c_probe(template.declarations)}\n{writer.direct_call()}"
    else:
        source += gpu_probe(entry, count)
    if target.name == "hip" and not target.emulated:
        # clang makes the code of a C++ template only if the host refers to it.
        source += f"\nvoid *autotune_instance() {{ return (void *)&{entry}; }}\n"
    try:
        module = compile_function(source, entry, template.flags, target)
    except BuildError:
        if template.is_c:
            # The call itself does not compile if a number is given for an array. Name that cause.
            probe = compile_function(source.rpartition(_HEAD)[0], entry, template.flags, target)
            require_fitting(program, probed(probe.file.content, count))
        raise
    parameters = probed(module.file.content, count)
    require_fitting(program, parameters)
    pairs = zip(template.operands, parameters, strict=True)
    written = {name for name, p in pairs if name and p.is_pointer and not p.is_read_only}
    plan = None if template.is_c else writer.plan(module.name)
    return Artifact(
        target,
        source if template.is_c else writer.launch(parameters, written),
        "" if template.is_c else source,
        plan,
        tuple(writer.containers),
        tuple(program.containers[name] for name in program.results),
        program.symbols,
        (),
        frozenset({*written, *program.results}),
        (),
        False,
        template.is_c,
        (),
        HostOptions(),
        HandWritten(entry, template.flags, template.knobs, launch, parameters),
    )


class _HostWriter:
    def __init__(self, program: Program, template: Template) -> None:
        self.program, self.template = program, template
        every = program.arguments + program.locals
        self.containers = [c for c in every if c.storage is Storage.HOST]
        # The runtime wants the caller's device arrays first.
        self.buffers = sorted((c for c in every if c.shape), key=lambda c: c in self.containers)

    def _address(self, name: str) -> str:
        return f"autotune_arrays[{[c.name for c in self.containers].index(name)}]"

    def _buffer(self, name: str) -> int:
        return [buffer.name for buffer in self.buffers].index(name)

    def _value(self, name: str) -> str:
        """An argument on the host."""
        if name in self.program.symbols:
            return f"autotune_sizes[{self.program.symbols.index(name)}]"
        container = self.program.containers[name]
        address = self._address(name)
        return address if container.shape else f"*({C_TYPES[container.dtype]} *){address}"

    def _bytes(self, container: Container) -> str:
        extents = (self._value(e.name) if isinstance(e, Sym) else "2" for e in container.shape)
        return " * ".join([*extents, str(itemsize(container.dtype))])

    def direct_call(self) -> str:
        operands = (self._value(name) if name else "0" for name in self.template.operands)
        stores = "".join(f"{self._value(name)} = " for name in self.program.results)
        call = f"{stores}{self.template.entry}({', '.join(operands)});"
        return f"{_HEAD}) {{\n  {call}\n  return 0;\n}}\n"

    def plan(self, kernel: str) -> DevicePlan:
        shared = self.template.launch.shared_bytes if self.template.launch else 0
        runs_ahead = all(buffer.storage is Storage.DEVICE for buffer in self.buffers)
        variables = tuple(dict(self.template.constants))
        plan = DevicePlan((kernel,), tuple(self.buffers), False, frozenset(), False, runs_ahead)
        return replace(plan, shared_bytes=(shared,), variables=variables)

    def launch(self, parameters: tuple[Parameter, ...], written: set[str]) -> str:
        """The launch's shape follows the sizes, so the text is the same for all knobs."""
        sizes = ", ".join(str(_POINTER_BYTES if p.is_pointer else p.nbytes) for p in parameters)
        steps = (f"  fault |= gpu->{step};" for step in self._steps(parameters, written))
        lines = [
            (SOURCES / "calls.h").read_text(),
            f"static const unsigned bytes[] = {{{sizes or 0}}};",
            f"const struct kernel {KERNEL_TABLE}[] = {{",
            f'  {{"{self.program.name}", {{0}}, 0, {len(parameters)}, bytes}}}};',
            f"{_HEAD}, struct gpu *gpu) {{",
            "  int fault = 0;",
            *steps,
            "  return fault;\n}\n",
        ]
        return "\n".join(lines)

    def _steps(self, parameters: tuple[Parameter, ...], written: set[str]) -> Iterator[str]:
        copied = {self._buffer(c.name): c for c in self.containers if c.shape}
        for number, c in copied.items():
            yield f"allocate(gpu, {number}, {self._bytes(c)})"
            yield f"copy_in(gpu, {number}, {self._address(c.name)}, 0, {self._bytes(c)})"
        for position, (_, name) in enumerate(self.template.constants):
            nbytes = self._bytes(self.program.containers[name])
            yield f"set_variable(gpu, {position}, {self._buffer(name)}, {nbytes})"
        arguments = ", ".join(map(self._argument, self.template.operands, parameters))
        shape = f"autotune_sizes + {len(self.program.symbols)}"
        yield f"launch_shaped(gpu, {shape}, (void *[]){{{arguments or 0}}})"
        for number, c in copied.items():
            if c.name in written:
                yield f"copy_out(gpu, {number}, {self._address(c.name)}, 0, {self._bytes(c)}, 1)"
            yield f"release(gpu, {number})"

    def _argument(self, name: str, parameter: Parameter) -> str:
        """The address of what the kernel gets."""
        if parameter.is_pointer:
            return f"&gpu->buffers[{self._buffer(name)}]" if name else "&(void *){0}"
        if not parameter.dtype:
            return self._address(name)
        return f"&({C_TYPES[parameter.dtype]}){{{self._value(name)}}}"
