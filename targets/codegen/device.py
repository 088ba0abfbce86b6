"""GPU kernels as CUDA or HIP text. The two differ only in a small table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ONE, ZERO, Check, Const, Expr, Load, Sym, fold, op, symbols
from autotune.ir.immutable import node
from autotune.ir.kernels import block_shape, mapped, shared_bytes, synchronises, tile_bytes
from autotune.ir.limits import STATIC_SHARED_BYTES, WIDEST_BYTES, GpuLimits
from autotune.ir.linear import Ranges
from autotune.ir.nodes import (
    AXES,
    AllReduce,
    Assign,
    AwaitCopies,
    Barrier,
    Container,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
)
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import checks_in, own_reads, walk, walk_paths, written_names
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.merges import atomic_function, write_all_reduce
from autotune.targets.codegen.statements import StatementWriter

_MOST_UNROLLED_TURNS = 16
_ASYNC_COPIES = Path(__file__).with_name("async_copies.h").read_text()


@node
class Dialect:
    preamble: str
    shuffle: str
    occupancy: str


DIALECTS = {
    "cuda": Dialect("", "__shfl_xor_sync(0xffffffffu, {value}, {distance}, {width})", ", {}"),
    # HIP reads a second launch bound as wavefronts, not blocks, so it gets none.
    "hip": Dialect(
        "#include <hip/hip_runtime.h>\n", "__shfl_xor({value}, {distance}, {width})", ""
    ),
}


@node
class DeviceFunction:
    """A `__global__` function, with what the host must pass to it."""

    name: str
    block: tuple[int, ...]
    grid: tuple[Expr, ...]
    buffers: tuple[str, ...]
    # The parameters that follow the buffers, each with the dtype in which it is passed.
    values: tuple[tuple[Expr, str], ...]
    can_fail: bool
    shared_bytes: int = 0


class DeviceWriter(StatementWriter):
    narrows = True
    infinity = "__longlong_as_double(0x7ff0000000000000LL)"
    not_a_number = "__longlong_as_double(0x7ff8000000000000LL)"

    def __init__(
        self, program: Program, faults: Mapping[Check, int], dialect: str, limits: GpuLimits
    ) -> None:
        super().__init__(program, faults)
        self.dialect = DIALECTS[dialect]
        self.limits = limits
        self.shape: tuple[int, ...] = ()
        # For each axis whose grid is as large as its one loop: the text of the block's index.
        self.block_index: dict[str, str] = {}
        self.count = 0
        # The accesses that stand for a lane of a wide load or store, with that lane's text.
        self.lanes: dict[Load, str] = {}
        self.thread_index: dict[str, str] = {}
        # Where each shared array starts, if the kernel's shared memory is dynamic.
        self.shared_offsets: dict[str, int] = {}

    def source(self) -> str:
        helpers = (f"static __device__ __forceinline__ {text}" for text in self.helpers.values())
        return (
            self.dialect.preamble + "\n".join([*self.types.values(), *helpers, *self.lines]) + "\n"
        )

    def kernel(self, launch: Launch, ranges: Ranges) -> DeviceFunction:
        self.ranges, self.shape = dict(ranges), block_shape(launch)
        self.count += 1
        name = f"{self.name(self.program.name)}kernel{self.count}"
        containers, indices = self.captured(launch)
        buffered = {region.array for region in launch.regions}
        buffers = [c for c in containers if c.name in buffered]
        scalars = [c for c in containers if c.name not in buffered]
        can_fail = bool(checks_in(launch.body))
        self.indirect = {c.name for c in buffers if not c.shape}
        parameters = [
            *(self._pointer(c, launch) for c in buffers),
            *(f"{self.c_type(c.dtype)} {self.name(c.name)}" for c in scalars),
            *(f"{self.index_type(index)} {self.name(index)}" for index in indices),
            *["int *faults"] * can_fail,
        ]
        occupancy = self.dialect.occupancy.format(launch.resident_blocks) * (
            launch.resident_blocks > 1
        )
        bounds = f"__launch_bounds__({math.prod(self.shape)}{occupancy})"
        self.line("")
        with self.braces(f'extern "C" __global__ void {bounds} {name}({", ".join(parameters)})'):
            if self.faults:
                self.line("int fault = 0;")
            grid, dynamic_bytes = self._grid(launch), self._place_tiles(launch)
            self._place_threads(launch.warp_width)
            self.block(launch.body, launch.locals)
            if can_fail:
                self.line("if (fault) atomicMax(faults, fault);")
        values: tuple[tuple[Expr, str], ...] = (
            *((c.at(), c.dtype) for c in scalars),
            *((Sym(n), "int32" if self.is_narrow(Sym(n)) else "int64") for n in indices),
        )
        names = tuple(c.name for c in buffers)
        return DeviceFunction(name, self.shape, grid, names, values, can_fail, dynamic_bytes)

    def _pointer(self, container: Container, launch: Launch) -> str:
        written = container.name in written_names(launch.body)
        # `restrict` would let the compiler move another thread's store past a barrier.
        restrict = "" if written and synchronises(launch.body) else "__restrict__ "
        constant = "" if written else "const "
        return f"{constant}{self.c_type(container.dtype)} *{restrict}{self.name(container.name)}"

    def _grid(self, launch: Launch) -> tuple[Expr, ...]:
        """Past the device's limits, a block strides over several of the loop's iterations."""
        loops = mapped(walk(launch.body), Mode.GPU_BLOCKS)
        nested_only = _is_one_nest(launch)
        grid, self.block_index = [], {}
        for axis, most in zip(AXES, self.limits.grid, strict=True):
            counts = [loop.stop for loop in loops if loop.axis == axis]
            # Statements beside an empty nested map must still run.
            floor = [] if counts and nested_only else [ONE]
            grid.append(simplify(op("min", fold("max", counts + floor), most), self.ranges))
            if counts == [grid[-1]]:
                self.block_index[axis] = f"blockIdx.{axis}"
        if launch.block_rows > 1 and {"x", "y"} <= self.block_index.keys():
            rows = launch.block_rows
            self.line(f"const unsigned first_row = blockIdx.y / {rows} * {rows};")
            self.line(
                f"const unsigned rows = gridDim.y - first_row < {rows} ? gridDim.y - first_row : {rows};"
            )
            self.line("const unsigned rank = (blockIdx.y - first_row) * gridDim.x + blockIdx.x;")
            self.block_index.update(x="rank / rows", y="first_row + rank % rows")
        return tuple(grid)

    def _place_tiles(self, launch: Launch) -> int:
        """Return the bytes of dynamic shared memory, which only a kernel past the static limit takes."""
        sizes, self.shared_offsets = tile_bytes(launch), {}
        if (
            not self.limits.generation
            or shared_bytes(launch, self.limits.warp) <= STATIC_SHARED_BYTES
        ):
            return 0
        self.shared_offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.line("extern __shared__ __attribute__((aligned(16))) char tiles[];")
        return sum(sizes.values())

    def _place_threads(self, width: int) -> None:
        self.thread_index = {axis: f"threadIdx.{axis}" for axis in AXES}
        if width:
            warp, across = self.limits.warp, self.shape[0] // width
            self.line(f"const unsigned number = threadIdx.x + {self.shape[0]} * threadIdx.y;")
            self.thread_index["x"] = f"number / {warp} % {across} * {width} + number % {width}"
            self.thread_index["y"] = (
                f"number / {warp * across} * {warp // width} + number % {warp} / {width}"
            )

    def declare(self, container: Container) -> None:
        if container.name in self.shared_offsets:
            pointer, offset = (
                f"{self.c_type(container.dtype)} *",
                self.shared_offsets[container.name],
            )
            self.line(
                f"{pointer}const {self.name(container.name)} = ({pointer})(tiles + {offset});"
            )
        elif container.storage is Storage.REGISTERS:
            super().declare(replace(container, shape=container.shape[1:]))
        elif container.storage is Storage.SHARED:
            array = f"{self.name(container.name)}[{self.index(container.elements)}]"
            self.line(
                f"__shared__ __attribute__((aligned(16))) {self.c_type(container.dtype)} {array};"
            )
        else:
            super().declare(container)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Barrier):
            self.line("__syncthreads();")
        elif isinstance(statement, AllReduce):
            write_all_reduce(self, statement)
        elif isinstance(statement, AwaitCopies):
            self.types["asynchronous copies"] = _ASYNC_COPIES
            self.line(f"await_copies({statement.pending});")
        else:
            super().statement(statement)

    def thread_number(self) -> str:
        x, y, z = self.shape
        terms = ["threadIdx.x"] * (x > 1) + [f"{x} * threadIdx.y"] * (y > 1)
        return " + ".join(terms + [f"{x * y} * threadIdx.z"] * (z > 1)) or "0"

    def element(self, load: Load) -> str:
        if load in self.lanes:
            return self.lanes[load]
        is_spread = load.args and self.containers[load.array].storage is Storage.REGISTERS
        return super().element(replace(load, args=(ZERO, *load.args[1:])) if is_spread else load)

    def loop(self, loop: Loop) -> None:
        if loop.mode.on_gpu:
            self._spread(loop)
            return
        match loop.body:
            case [Assign(target, Load() as source, is_async=True)] if loop.wide_accesses:
                if self._copies_async(_first(target, loop), _first(source, loop), loop.width):
                    return
        with self._in_registers(loop) if loop.wide_accesses else nullcontext():
            if loop.mode in (Mode.UNROLLED, Mode.FULLY_UNROLLED):
                self.line("#pragma unroll" + f" {loop.width}" * (loop.mode is Mode.UNROLLED))
            super().loop(loop)

    @contextmanager
    def _in_registers(self, loop: Loop) -> Iterator[None]:
        read, written = set[Load](), set[Load]()
        for statement in walk(loop.body):
            stored = [statement] if isinstance(statement, Assign) else []
            read |= {*own_reads(statement), *(s.target for s in stored if s.combine)} - written
            written |= {store.target for store in stored}
        write_back, lanes = [], {}
        with self.braces(""):
            for number, load in enumerate(loop.wide_accesses):
                first = self.element(_first(load, loop))
                if loop.name not in symbols(load):
                    self.line(f"const {self.c_type(load.dtype)} same{number} = {first};")
                    lanes[load] = f"same{number}"
                    continue
                kind = self._wide_type(load.dtype, loop.width)
                self.line(f"{kind} wide{number}{f' = *(const {kind} *)&{first}' * (load in read)};")
                lanes[load] = f"wide{number}.lane[{self.name(loop.name)}]"
                if load in written:
                    write_back.append(f"*({kind} *)&{first} = wide{number};")
            self.lanes = lanes
            yield
            self.lanes = {}
            for text in write_back:
                self.line(text)

    def _wide_type(self, dtype: str, lanes: int) -> str:
        name, alignment = f"{dtype}x{lanes}", min(itemsize(dtype) * lanes, WIDEST_BYTES)
        members = f"{{ {self.c_type(dtype)} lane[{lanes}]; }}"
        self.types[name] = f"struct __attribute__((aligned({alignment}))) {name} {members};"
        return name

    def _spread(self, loop: Loop) -> None:
        kind, index = self.index_type(loop.name), self.name(loop.name)
        guard = ""
        if loop.mode is Mode.GPU_BLOCKS:
            first = self.block_index.get(loop.axis, f"blockIdx.{loop.axis}")
            step, turns = f"gridDim.{loop.axis}", int(loop.axis in self.block_index)
        else:
            first = (
                self.thread_number() if loop.mode is Mode.GPU_TEAM else self.thread_index[loop.axis]
            )
            count = (
                int(loop.stop.value) if isinstance(loop.stop, Const) and loop.start == ZERO else 0
            )
            step, turns = str(loop.width), math.ceil(count / loop.width)
            if count % loop.width and 0 < turns <= _MOST_UNROLLED_TURNS:
                guard = f"if ({index} < {count})"
        if turns == 1:
            header, definition = "", f"const {kind} {index} = {first};"
        elif 1 < turns <= _MOST_UNROLLED_TURNS:
            # With a known count the loads go out together, and later passes find them in registers.
            self.line("#pragma unroll" + " 1" * synchronises(loop.body))
            header = f"for (int turn = 0; turn < {turns}; turn++)"
            definition = f"const {kind} {index} = {step} * turn + {first};"
        else:
            # A 32-bit index has room for one more block of threads, but not for one more grid.
            wide = loop.mode is Mode.GPU_BLOCKS and self.ranges[loop.name][1] >= 2**30
            header, definition = self.header(loop, f"({kind})({first})", step), ""
            header = header.replace("for (int", "for (long long") if wide else header
        with self.braces(header):
            if definition:
                self.line(definition)
            with self.braces(guard) if guard else nullcontext():
                self.block(loop.body, loop.locals)

    def assign(self, store: Assign) -> None:
        if store.atomic:
            function = atomic_function(self, store.combine or "", store.target.dtype)
            self.line(
                f"{function}(&{self.element(store.target)}, {bare(self.value(store.value))});"
            )
        elif not (store.is_async and self._copies_async(store.target, store.value, 1)):
            super().assign(store)

    def _copies_async(self, target: Load, source: Expr, count: int) -> bool:
        """There is no instruction for other sizes, which are copied at once."""
        if (size := count * itemsize(target.dtype)) in (4, 8, 16):
            self.types["asynchronous copies"] = _ASYNC_COPIES
            self.line(f"copy_async_{size}(&{self.element(target)}, &{self.value(source)});")
        return size in (4, 8, 16)


def _first(load: Load, loop: Loop) -> Load:
    """The element in the loop's first iteration."""
    return replace(load, args=tuple(simplify(substitute(e, {loop.name: ZERO})) for e in load.args))


def _is_one_nest(launch: Launch) -> bool:
    """Whether every store of the kernel lies inside all of its block loops."""
    count = len(mapped(walk(launch.body), Mode.GPU_BLOCKS))
    stores = (path for statement, path in walk_paths(launch.body) if isinstance(statement, Assign))
    return all(len(mapped(path, Mode.GPU_BLOCKS)) == count for path in stores)
