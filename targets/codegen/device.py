"""GPU kernels as CUDA or HIP text. The two differ only in a small table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from autotune.ir.dtypes import FLOATS, itemsize, wrapping_type
from autotune.ir.expr import ONE, ZERO, Check, Const, Expr, Load, Op, Sym, fold, op
from autotune.ir.immutable import node
from autotune.ir.kernels import block_shape, mapped, synchronises
from autotune.ir.limits import WIDEST_BYTES, GpuLimits
from autotune.ir.linear import Ranges
from autotune.ir.nodes import (
    AXES,
    AllReduce,
    Assign,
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
from autotune.ir.tree import checks_in, find_all, own_reads, walk, walk_paths, written_names
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.statements import StatementWriter

_MOST_UNROLLED_TURNS = 16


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
            grid = self._grid(launch)
            self.block(launch.body, launch.locals)
            if can_fail:
                self.line("if (fault) atomicMax(faults, fault);")
        values: tuple[tuple[Expr, str], ...] = (
            *((c.at(), c.dtype) for c in scalars),
            *((Sym(n), "int32" if self.is_narrow(Sym(n)) else "int64") for n in indices),
        )
        names = tuple(c.name for c in buffers)
        return DeviceFunction(name, self.shape, grid, names, values, can_fail)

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

    def declare(self, container: Container) -> None:
        if container.storage is Storage.SHARED:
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
            self._all_reduce(statement)
        else:
            super().statement(statement)

    def _thread_number(self) -> str:
        x, y, z = self.shape
        terms = ["threadIdx.x"] * (x > 1) + [f"{x} * threadIdx.y"] * (y > 1)
        return " + ".join(terms + [f"{x * y} * threadIdx.z"] * (z > 1)) or "0"

    def element(self, load: Load) -> str:
        return self.lanes.get(load) or super().element(load)

    def loop(self, loop: Loop) -> None:
        if loop.mode.on_gpu:
            self._spread(loop)
            return
        with self._in_registers(loop) if loop.wide_accesses else nullcontext():
            if loop.mode in (Mode.UNROLLED, Mode.FULLY_UNROLLED):
                self.line("#pragma unroll" + f" {loop.width}" * (loop.mode is Mode.UNROLLED))
            super().loop(loop)

    @contextmanager
    def _in_registers(self, loop: Loop) -> Iterator[None]:
        stores, accesses = find_all(loop.body, Assign), loop.wide_accesses
        read, written = set[Load](), set[Load]()
        for store in stores:
            read |= {*own_reads(store), *[store.target] * bool(store.combine)} - written
            written.add(store.target)
        write_back = []
        with self.braces(""):
            for number, load in enumerate(accesses):
                kind = self._wide_type(load.dtype, loop.width)
                first = self.element(
                    replace(
                        load,
                        args=tuple(simplify(substitute(e, {loop.name: ZERO})) for e in load.args),
                    )
                )
                self.line(f"{kind} wide{number}{f' = *(const {kind} *)&{first}' * (load in read)};")
                if load in written:
                    write_back.append(f"*({kind} *)&{first} = wide{number};")
            self.lanes = {
                x: f"wide{n}.lane[{self.name(loop.name)}]" for n, x in enumerate(accesses)
            }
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
                self._thread_number() if loop.mode is Mode.GPU_TEAM else f"threadIdx.{loop.axis}"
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
            self.line("#pragma unroll")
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
        if not store.atomic:
            super().assign(store)
            return
        function = self._atomic(store.combine or "", store.target.dtype)
        self.line(f"{function}(&{self.element(store.target)}, {bare(self.value(store.value))});")

    def _atomic(self, combine: str, dtype: str) -> str:
        """A native atomic where there is one, else a compare-and-swap loop."""
        name, c_type, word = f"atomic_{combine}_{dtype}", self.c_type(dtype), wrapping_type(dtype)
        if combine == "add":
            native = c_type if dtype in FLOATS else word
            body = f"atomicAdd(({native} *)cell, ({native})value);"
        else:
            old, value = (Load(f"?{role}", (), dtype) for role in ("old", "value"))
            merged = bare(self.value(Op(combine, (old, value), dtype)))
            body = (
                f"union {{ {word} bits; {c_type} number; }} seen, wanted;\n"
                f"  const {c_type} {self.name(value.array)} = value;\n"
                f"  for (seen.bits = *({word} *)cell;;) {{\n"
                f"    const {c_type} {self.name(old.array)} = seen.number;\n"
                f"    const {word} expected = seen.bits;\n"
                f"    wanted.number = {merged};\n"
                f"    seen.bits = atomicCAS(({word} *)cell, expected, wanted.bits);\n"
                "    if (seen.bits == expected) break;\n  }"
            )
        self.helpers[name] = f"void {name}({c_type} *cell, {c_type} value) {{\n  {body}\n}}"
        return name

    def _all_reduce(self, reduction: AllReduce) -> None:
        """Shuffles within a warp, then shared memory across the warps of one row of threads."""
        target, dtype = reduction.target, reduction.target.dtype
        cell, c_type = self.element(target), self.c_type(dtype)
        other = Load("?other", (), dtype)
        width = min(self.shape[0], self.limits.warp)
        warps = self.shape[0] // width

        def merge(value: str) -> None:
            self.line(f"const {c_type} {self.name(other.array)} = {value};")
            self.assign(Assign(target, other, reduction.combine))

        self.line("#pragma unroll")
        with self.braces(f"for (int distance = {width // 2}; distance > 0; distance /= 2)"):
            value = cell if itemsize(dtype) >= 4 else f"(int){cell}"
            merge(self.dialect.shuffle.format(value=value, distance="distance", width=width))
        if warps > 1:
            with self.braces(""):
                self.line(f"__shared__ {c_type} partial[{math.prod(self.shape) // width}];")
                self.line(f"const int warp = ({self._thread_number()}) / {width};")
                self.line(f"if (threadIdx.x % {width} == 0) partial[warp] = {cell};")
                self.line("__syncthreads();")
                self.line(f"{cell} = partial[warp - warp % {warps}];")
                with self.braces(f"for (int next = 1; next < {warps}; next++)"):
                    merge(f"partial[warp - warp % {warps} + next]")
                self.line("__syncthreads();")


def _is_one_nest(launch: Launch) -> bool:
    """Whether every store of the kernel lies inside all of its block loops."""
    count = len(mapped(walk(launch.body), Mode.GPU_BLOCKS))
    stores = (path for statement, path in walk_paths(launch.body) if isinstance(statement, Assign))
    return all(len(mapped(path, Mode.GPU_BLOCKS)) == count for path in stores)
