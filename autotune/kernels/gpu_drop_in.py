"""A kernel as one CUDA or HIP file, whose entry takes device pointers and a stream."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from autotune.frontends.core.signature import extent_name
from autotune.ir.dtypes import C_TYPES, itemsize
from autotune.ir.errors import IllegalScheduleError, UsageError
from autotune.ir.expr import Expr, Sym, all_of, op
from autotune.ir.limits import WIDEST_BYTES
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Container, Launch, Program, Storage
from autotune.ir.tree import find_all, written_names
from autotune.kernels.c_lengths import ENDLESS, Lengths
from autotune.kernels.source import Call
from autotune.kernels.variants import fallbacks, for_any_size
from autotune.targets.codegen.device import DeviceWriter
from autotune.targets.codegen.device_calls import DeviceCallWriter
from autotune.targets.codegen.expressions import ExpressionWriter, bare
from autotune.targets.codegen.host import HostWriter, passed_containers
from autotune.targets.entry import ENTRY_POINT, KERNEL_TABLE, OUT_OF_MEMORY
from autotune.targets.gpu.device import SOURCES
from autotune.targets.lowering import lower
from autotune.targets.machine import Target
from autotune.targets.toolchain import with_includes
from autotune.transformations import Schedule

_RUNTIME_HEADERS = {"cuda": "cuda_runtime.h", "hip": "hip/hip_runtime.h"}
_INCLUDE = re.compile(r"^#include <.*\n", re.MULTILINE)
_C_WORDS = "#define restrict __restrict__\n#define _Alignas alignas\n#define _Bool bool"
_UNSUITED = -2


class _CppCalls(DeviceCallWriter):
    """C++ has no compound literals, and standalone.h has the declarations."""

    protocol = ""

    def array(self, c_type: str, items: Iterable[object]) -> str:
        return f"list_of<{c_type}>({', '.join(map(str, items))}).items"

    def address_of(self, value: Expr, dtype: str) -> str:
        return f"pointer_to<{C_TYPES[dtype]}>({bare(self.host.value(value))})"


class GpuDropIn:
    """The entry tries code for the tuned sizes, and then code for any."""

    def __init__(self, call: Call, schedule: Schedule, target: Target) -> None:
        self.call, self.schedule, self.target = (
            call.with_objective("device", target),
            schedule,
            target,
        )
        self.program = program = self.call.program
        self.names = ExpressionWriter(program, {})
        self.name = self.names.name(program.name).removesuffix("_")
        self.passed = [
            *program.arguments,
            *(
                program.containers[n]
                for n in program.results
                if n not in {c.name for c in program.arguments}
            ),
        ]
        # A C function's own arguments tell how many rows its arrays have.
        rows = Lengths(self.call, program).rows if call.lifted.row_shapes else {}
        self.derived = {extent_name(n, 0): count for n, count in rows.items() if count != ENDLESS}

    def _prototype(self) -> str:
        written, name = written_names(self.program.body), self.names.name

        def declared(c: Container) -> str:
            by_address = c.shape or c.name in self.program.results or c.storage is Storage.DEVICE
            constant = "const " * (bool(by_address) and c.name not in written)
            return f"{constant}{C_TYPES[c.dtype]} {'*' * bool(by_address)}{name(c.name)}"

        sizes = [f"long long {name(s)}" for s in self.program.symbols if s not in self.derived]
        parameters = [*map(declared, self.passed), *sizes, f"{self.target.name}Stream_t stream"]
        return f'extern "C" int {self.name}_gpu({", ".join(parameters)})'.replace("_Bool", "bool")

    def header(self) -> str:
        shapes = [
            f"//   {self.names.name(c.name)}: {' x '.join(bare(self.names.value(e)) for e in c.shape) or 'one number'}"
            f" on the {'device' if c.storage is Storage.DEVICE else 'host'}"
            for c in self.passed
            if c.shape or c.name in self.program.results
        ]
        lines = [
            f"#include <{_RUNTIME_HEADERS[self.target.name]}>",
            f"// Arrays are in C order, aligned to {WIDEST_BYTES} bytes, and those that are written overlap no other.",
            *shapes,
            f"// Returns 0, -1 if the device or an allocation fails, {_UNSUITED} for sizes or pointers that do not",
            "// suit, and a positive number where the function would raise, as for an index out of range.",
            f"{self._prototype()};",
        ]
        return "\n".join(lines)

    def source(self) -> str:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* the `triton` extra")
            versions = dict(self._versions())
        if not versions:
            raise UsageError(
                f"no schedule of `{self.program.name}` holds with its arrays on the device"
            )
        hosts = [host.source() for host in versions.values()]
        devices = [h.device_calls.device.source() for h in versions.values() if h.device_calls]
        own = [f"#define {n} {self.name}_{n}" for n in ("strided_copy", "product32", "product64")]
        fused = "--fmad=false" if self.target.name == "cuda" else "-ffp-contract=off"
        lines = [
            f"// Tuned for {self.target.gpu and self.target.gpu.arch}."
            + f" Build with {fused}." * self.program.strict_fp,
            self.header(),
            "#include <string.h>",
            *dict.fromkeys(
                line.strip()
                for line in _INCLUDE.findall("\n".join(hosts + devices))
                if "omp.h" not in line
            ),
            "#ifdef _OPENMP\n#include <omp.h>\n#endif",
            f"#define VENDOR(name) {self.target.name}##name",
            *own,
            f"namespace {self.name}_code {{",
            with_includes(SOURCES / "strided.cu"),
            f"enum {{ OUT_OF_MEMORY = {OUT_OF_MEMORY} }};",
            with_includes(SOURCES / "standalone.h"),
        ]
        for (label, writer), host, device in zip(versions.items(), hosts, devices, strict=True):
            lines += [
                f"namespace {label} {{",
                _INCLUDE.sub("", device),
                "namespace host {",
                _C_WORDS,
            ]
            lines += [
                _INCLUDE.sub("", host),
                *self._attempt(writer),
                "#undef restrict\n#undef _Alignas\n#undef _Bool",
                "}}",
            ]
        entry = list(self._entry(versions))
        # The entry and the attempts have all been written, so their helpers are known.
        helpers = [f"static inline {text}" for text in self.names.helpers.values()]
        lines[lines.index(own[0]) : lines.index(own[0])] = [
            text.replace("_Bool", "bool") for text in helpers
        ]
        return "\n".join([*lines, "}", *entry])

    def _versions(self) -> Iterator[tuple[str, HostWriter]]:
        assert self.target.gpu
        # A source file cannot hold a kernel of Triton's.
        limits = replace(self.target.gpu, has_triton=False)
        target = replace(self.target, gpu=limits)
        for label, sized in (("tuned", self.program), ("general", for_any_size(self.program))):
            for schedule in fallbacks(self.schedule, self.program, target):
                with suppress(IllegalScheduleError):
                    program = lower(
                        schedule.replay(replace(sized, name=f"{self.name}_{label}")), target
                    )
                    writer = HostWriter(program)
                    device = DeviceWriter(program, writer.faults, target.name, limits)
                    writer.device_calls = _CppCalls(writer, device)
                    if not _uses_blas(program):
                        yield label, writer
                        break

    def _attempt(self, writer: HostWriter) -> Iterator[str]:
        """A function of the entry's addresses and sizes, that runs one version if they suit it."""
        assert writer.device_calls
        program, value = writer.program, self.names.value
        plan, positions = (
            writer.device_calls.plan(program.body),
            {c.name: n for n, c in enumerate(self.passed)},
        )
        pins = [op("eq", Sym(name), size) for name, size in program.sizes]
        holds = all_of(
            [*pins, *self.call.lifted.guards, *self.program.assumptions, *program.assumptions]
        )
        yield f"static int attempt(void **given, const long long *sizes, {self.target.name}Stream_t stream) {{"
        yield from (
            f"  const long long {self.names.name(s)} = sizes[{n}];"
            for n, s in enumerate(program.symbols)
        )
        yield f"  if (!{value(holds)}) return {_UNSUITED};"
        addresses = []
        for n, container in enumerate(passed_containers(program)):
            if container.name in positions and container.storage is Storage.HOST:
                addresses.append(f"given[{positions[container.name]}]")
            else:
                yield f"  host_memory memory{n}({value(container.elements)} * {itemsize(container.dtype)});"
                yield f"  if (!memory{n}.start) return -1;"
                addresses.append(f"memory{n}.start")
        resident = [
            f"(char *)given[{positions[c.name]}]"
            for c in plan.buffers
            if c.storage is Storage.DEVICE
        ]
        functions = [
            f"{{(const void *){name}, {shared}}}"
            for name, shared in zip(plan.kernels, plan.shared_bytes, strict=True)
        ]
        yield f"  void *addresses[] = {{{', '.join([*addresses, '0'])}}};"
        yield f"  char *buffers[{len(plan.buffers) + 1}] = {{{', '.join(resident)}}};"
        yield f"  const code functions[] = {{{', '.join([*functions, '{}'])}}};"
        yield f"  call state(buffers, {KERNEL_TABLE}, functions, stream);"
        yield from ["  state.watch_faults(FAULT_FLAG);"] * plan.can_fail
        yield f"  return state.finish({ENTRY_POINT}(addresses, sizes, &state), FAULT_FLAG);\n}}"

    def _entry(self, versions: Iterable[str]) -> Iterator[str]:
        name, program = self.names.name, self.program
        on_device = [c for c in self.passed if c.storage is Storage.DEVICE]
        body = [
            f"const long long {name(s)} = {bare(self.names.value(e))};"
            for s, e in self.derived.items()
        ]
        wrong = [f"(size_t){name(c.name)} % {WIDEST_BYTES}" for c in on_device]
        extents = {e.name for c in program.arguments for e in c.shape if isinstance(e, Sym)}
        wrong += [
            f"{name(s)} < {0 if s in extents else -SIZE_LIMIT}LL || {name(s)} > {SIZE_LIMIT}LL"
            for s in program.symbols
        ]
        given = [
            f"(void *){'&' * (c not in on_device and c.name not in program.results)}{name(c.name)}"
            for c in self.passed
        ]
        body += [
            f"if ({' || '.join(wrong) or 0}) return {_UNSUITED};",
            f"void *given[] = {{{', '.join([*given, '0'])}}};",
            f"const long long sizes[] = {{{', '.join([*map(name, program.symbols), '0'])}}};",
            f"int status = {_UNSUITED};",
            *(
                f"if (status == {_UNSUITED}) status = {self.name}_code::{label}::host::attempt(given, sizes, stream);"
                for label in versions
            ),
            "return status;",
        ]
        yield from (f"{self._prototype()} {{", *(f"  {line}" for line in body), "}")


def _uses_blas(program: Program) -> bool:
    """The file would then need a library besides the runtime."""
    return any(s.routine and s.routine.function == "matmul" for s in find_all(program.body, Launch))
