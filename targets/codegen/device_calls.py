"""The host's side of transfers and launches: each becomes a call through `struct gpu` of calls.h."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from autotune.ir.dtypes import C_TYPES, itemsize
from autotune.ir.expr import ONE, Expr, fold, loads, op
from autotune.ir.kernels import host_reads, launch_of
from autotune.ir.nodes import (
    Alloc,
    Body,
    Container,
    CopyIn,
    CopyOut,
    Free,
    Launch,
    LibraryCall,
    Loop,
    Region,
    Routine,
    Statement,
    Storage,
    TiledProduct,
    View,
)
from autotune.ir.simplify import simplify
from autotune.ir.tree import find_all, own_expressions, touched_names, walk_paths
from autotune.targets.codegen.device import DeviceFunction, DeviceWriter
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.library_calls import write_call
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.codegen.tiles import TileWriter
from autotune.targets.entry import KERNEL_TABLE
from autotune.targets.plan import DevicePlan, TileKernel

_CALLS = Path(__file__).parents[1] / "gpu" / "calls.h"
_FAULT_FLAG = Container("the fault flag", "int32")
_POINTER_BYTES = 8


def names_on_host(body: Body) -> set[str]:
    """The containers that host code reads, writes or copies."""
    names: set[str] = set()
    for statement, path in walk_paths(body):
        if isinstance(statement, Launch):
            buffered = {r.array for r in statement.regions if not statement.own_transfers}
            names |= (touched_names(statement.body) - buffered) | host_reads(statement)
        elif isinstance(statement, CopyIn | CopyOut):
            names.add(statement.region.array)
        elif not launch_of(path):
            names.update(x.array for expr in own_expressions(statement) for x in loads(expr))
    return names


class DeviceCallWriter:
    protocol = _CALLS.read_text()

    def __init__(self, host: StatementWriter, device: DeviceWriter) -> None:
        self.host, self.device, self.program = host, device, host.program
        host.can_stop = True  # the device may fail at any time
        self.kernels: list[DeviceFunction] = []
        self.tile_kernels: list[TileKernel] = []
        self.routines: set[str] = set()
        self.has_graphs = False
        # By an array's name and the role of the buffer, if it is not the array's usual one.
        self.buffers = {
            (name, ""): container
            for name, container in self.program.containers.items()
            if container.storage is Storage.DEVICE
        }

    def plan(self, body: Body) -> DevicePlan:
        def is_final(statement: Statement) -> bool:
            return isinstance(statement, Free) or (
                isinstance(statement, CopyOut) and statement.region.array in self.program.results
            )

        can_fail = any(kernel.can_fail for kernel in self.kernels)
        return DevicePlan(
            tuple(kernel.name for kernel in self.kernels),
            (*self.buffers.values(), *[_FAULT_FLAG] * can_fail),
            can_fail,
            frozenset(self.routines),
            self.has_graphs,
            bool(self.program.resident)
            and not find_all(dropwhile(is_final, reversed(body)), CopyOut)
            and not any(launch.own_transfers for launch in find_all(body, Launch))
            and not find_all(body, LibraryCall),
            tuple(kernel.shared_bytes for kernel in self.kernels),
            tuple(self.tile_kernels),
        )

    def declarations(self) -> str:
        rows, lists = [], []
        for number, kernel in enumerate(self.kernels):
            sizes = [_POINTER_BYTES] * len(kernel.buffers)
            sizes += [itemsize(dtype) for _, dtype in kernel.values]
            sizes += [_POINTER_BYTES] * kernel.can_fail
            block, listed = (", ".join(map(str, numbers)) for numbers in (kernel.block, sizes))
            lists.append(f"static const unsigned bytes{number}[] = {{{listed or 0}}};")
            rows.append(
                f'  {{"{kernel.name}", {{{block}}}, {kernel.can_fail:d}, {len(sizes)}, bytes{number}}},'
            )
        flag = f"enum {{ FAULT_FLAG = {len(self.buffers)} }};"
        table = [f"const struct kernel {KERNEL_TABLE}[] = {{", *rows, "  {0}", "};"]
        return "\n".join([self.protocol, flag, *lists, *table])

    def in_graphs(self, loop: Loop) -> None:
        host, self.has_graphs = self.host, True
        with host.braces(""):
            host.line("long long iterations = 0;")
            with host.braces(host.header(loop)):
                self._call("collect")
                host.block(loop.body, loop.locals)
                with host.braces(f"if (++iterations % {loop.width} == 0)"):
                    self._call("submit")
            self._call("submit")

    def write(self, statement: Statement, role: str = "") -> None:
        """With a `role`, the statement works on buffers apart from the arrays' usual ones."""
        match statement:
            case Alloc(array):
                container = self.program.containers[array]
                size = self._bytes(container.elements, container)
                self._call("allocate", self._buffer(array, role), size)
            case Free(array):
                self._call("release", self._buffer(array, role))
            case CopyIn(region):
                self._call("copy_in", *self._span(region, role))
            case CopyOut(region):
                # A temporary may be copied with parts that nothing ever wrote.
                defined = region.array in self.program.visible - (
                    self.program.resident & set(self.program.results)
                )
                self._call("copy_out", *self._span(region, role), int(defined))
            case Launch(own_transfers=True) if not role:
                for step in (*statement.before, statement, *statement.after):
                    self.write(step, "own")
            case Launch(tiles=TiledProduct()):
                name = f"tiles{len(self.kernels)}"
                writer = TileWriter(self.program, statement, self.host.ranges, self.device.limits)
                function, source = writer.kernel(name)
                self.tile_kernels.append(source)
                self._launch(function)
            case Launch(routine=None):
                self._launch(self.device.kernel(statement, self.host.ranges))
            case Launch(body=[LibraryCall() as call]):
                buffers = [self._buffer(load.array) for load in call.reads + call.writes]
                write_call(self.host, call, [f"gpu->buffers[{n}]" for n in buffers])
            case Launch(routine=routine) if routine:
                self._routine(routine, role)

    def _launch(self, kernel: DeviceFunction) -> None:
        arguments = [f"&gpu->buffers[{self._buffer(name)}]" for name in kernel.buffers]
        arguments += [self.address_of(value, dtype) for value, dtype in kernel.values]
        arguments += ["&gpu->buffers[FAULT_FLAG]"] * kernel.can_fail
        pointers = self.array("void *", arguments or [0])
        self._call("launch", len(self.kernels), self._numbers(kernel.grid), pointers)
        self.kernels.append(kernel)

    def _routine(self, routine: Routine, role: str) -> None:
        self.routines.add(routine.function)
        target = routine.operands[0]
        dtype = self.program.containers[target.array].dtype
        views = itemsize(dtype), len(target.shape), *(self._view(v, role) for v in routine.operands)
        if routine.function == "memset":
            self._call("fill", *views, self.address_of(routine.scalar, dtype))
        elif routine.function == "matmul":
            self._call("multiply", *views, bare(self.host.value(routine.scalar)))
        elif routine.operands[1].array != target.array:
            self._call("copy", *views, 0)
        else:
            self.write(Alloc(target.array), "scratch")
            self._call("copy", *views, f"gpu->buffers[{self._buffer(target.array, 'scratch')}]")
            self.write(Free(target.array), "scratch")

    def _buffer(self, array: str, role: str = "") -> int:
        container = replace(self.program.containers[array], storage=Storage.HOST)
        self.buffers.setdefault((array, role), container)
        return list(self.buffers).index((array, role))

    def _span(self, region: Region, role: str) -> tuple[object, ...]:
        """The buffer, the host's side, and the offset and the length in bytes."""
        container = self.program.containers[region.array]
        row = fold("mul", container.shape[1:] or [ONE])
        host = (
            self.host.name(container.name)
            if container.shape
            else f"&{self.host.element(container.at())}"
        )
        rows = region.start, op("sub", region.stop, region.start)
        lengths = (self._bytes(op("mul", count, row), container) for count in rows)
        return self._buffer(region.array, role), host, *lengths

    def _view(self, view: View, role: str) -> str:
        container = self.program.containers[view.array]
        start = f"gpu->buffers[{self._buffer(view.array, role)}]"
        strides = (op("mul", stride, itemsize(container.dtype)) for stride in view.strides)
        return (
            f"(struct view){{{start} + ({self._bytes(view.offset, container)}), "
            f"{self._numbers(view.shape)}, {self._numbers(strides)}}}"
        )

    def _number(self, number: Expr) -> str:
        return bare(self.host.value(simplify(number, self.host.ranges)))

    def _numbers(self, numbers: Iterable[Expr]) -> str:
        return self.array("long long", map(self._number, numbers))

    def array(self, c_type: str, items: Iterable[object]) -> str:
        return f"({c_type}[]){{{', '.join(map(str, items))}}}"

    def _bytes(self, elements: Expr, container: Container) -> str:
        return self._number(op("mul", elements, itemsize(container.dtype)))

    def address_of(self, value: Expr, dtype: str) -> str:
        return f"&({C_TYPES[dtype]}){{{bare(self.host.value(value))}}}"

    def _call(self, function: str, *arguments: object) -> None:
        self.host.line(f"fault |= gpu->{function}({', '.join(map(str, ('gpu', *arguments)))});")
