"""Host code: C with OpenMP threads and SIMD."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from autotune.ir.dependences import classify
from autotune.ir.dtypes import identity, itemsize
from autotune.ir.expr import TRUE, Check, Const, Expr, Load, Op, const, fold, op
from autotune.ir.limits import CpuLimits
from autotune.ir.linear import is_affine
from autotune.ir.nodes import (
    Assign,
    Body,
    Container,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
    Transfer,
)
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import checks_in, find_all, locate, touched_names, walk_paths, written_names
from autotune.targets.codegen.device_calls import DeviceCallWriter, names_on_host
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.helpers import C_TYPES
from autotune.targets.codegen.lowering import tile_span
from autotune.targets.codegen.prefetches import wanted_after
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.codegen.vectors import vector_lanes, vector_store, vector_type

ENTRY_POINT, LAPS = "autotune_run", "autotune_laps"
# A fault code beyond those of the program's checks.
OUT_OF_MEMORY = 1 << 29

_MOST_STACK_BYTES = 16 * 1024
# Plain malloc, because glibc does not reuse the memory that aligned_alloc gave until much later.
# Large arrays ask for huge pages, as NumPy's do: they take fewer faults and TLB entries.
_ALLOCATE = """#include <sys/mman.h>
static inline void *allocate(size_t bytes) {
  const size_t huge = 2 << 20, unit = bytes < huge ? 64 : huge;
  char *raw = malloc(bytes + unit + sizeof raw);
  if (!raw) return 0;
  char **start = (char **)(((size_t)raw + sizeof raw + unit - 1) / unit * unit);
#ifdef MADV_HUGEPAGE
  if (unit == huge) madvise(start, bytes / huge * huge, MADV_HUGEPAGE);
#endif
  start[-1] = raw;
  return start;
}
static inline void release(void *start) { if (start) free(((char **)start)[-1]); }"""
_LAP = f"""#include <time.h>
double *{LAPS};  // set only while tuning
static inline void lap(int n) {{
  struct timespec now;
  if ({LAPS} && !clock_gettime(CLOCK_MONOTONIC, &now)) {LAPS}[n] = now.tv_sec + 1e-9 * now.tv_nsec;
}}"""
_VECTOR_MATH = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "erf"),
    *("erfc", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh"),
)


def passed_containers(program: Program) -> list[Container]:
    """What the entry point gets the addresses of, in order."""
    if not program.resident and not find_all(program.body, Launch):
        return [*program.arguments, *(c for c in program.locals if c.name in program.results)]
    # The caller makes the host's side of every array, unless the array never leaves the device.
    needed = names_on_host(program.body)
    kept = (c for c in program.locals if c.shape or c.name in program.results)
    return [
        c
        for c in (*program.arguments, *kept)
        if c.name in needed or (not c.shape and c.storage is Storage.HOST)
    ]


def _on_heap(container: Container) -> bool:
    size = container.elements
    return bool(container.shape) and not (
        isinstance(size, Const) and 0 < size.value * itemsize(container.dtype) <= _MOST_STACK_BYTES
    )


def _has_ragged_vectors(loop: Loop) -> bool:
    """At a tile's edge the cells are in memory anyway, and copies would only slow the compiler."""
    vectors = (s for s in find_all(loop.body, Loop) if s.mode is Mode.VECTOR)
    return any(not (isinstance(s.start, Const) and isinstance(s.stop, Const)) for s in vectors)


class HostWriter(StatementWriter):
    def __init__(self, program: Program, faults: Mapping[Check, int], cpu: CpuLimits) -> None:
        super().__init__(program, faults)
        self.cpu = cpu
        self.device_calls: DeviceCallWriter | None = None
        self.functions: list[str] = []
        # The accumulators of the thread being written, which it has its own copies of.
        self.partials: set[str] = set()
        # The outermost statements that are timed one by one, each with the name of a loop in it.
        self.laps: dict[int, str] = {}

    def source(self, body: Body) -> str:
        nests = {n: found[0].name for n, s in enumerate(body) if (found := find_all([s], Loop))}
        if len(nests) > 1 and not self.device_calls:
            self.laps, self.types["lap"] = nests, _LAP
        self.main_function(body)
        self._entry_point()
        if self.device_calls:
            self.types["gpu"] = self.device_calls.declarations()
        return translation_unit([self])

    def _operation(self, expr: Op, operands: list[str], dtype: str) -> str:
        if expr.op not in ("exp", "hypot") or self.program.strict_fp:
            return super()._operation(expr, operands, dtype)
        if expr.op == "exp":
            self.math_calls["exp" + "f" * (dtype == "float32")] = expr
        return self._helper_call(f"vector_{expr.op}", dtype, operands) or ""

    def vector_math(self) -> list[str]:
        """glibc has vector forms of these. Declaring them spares us -ffast-math, which loses NaN."""
        declarations = [
            "#pragma omp declare simd notinbranch\n"
            f"{C_TYPES[call.dtype]} {name}({', '.join([C_TYPES[call.dtype]] * len(call.args))});"
            for name, call in self.math_calls.items()
            if call.op in _VECTOR_MATH and not self.program.strict_fp
        ]
        available = "#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ >= 35"
        vectorised = any(loop.mode is Mode.VECTOR for loop in find_all(self.program.body, Loop))
        return [available, *declarations, "#endif"] if declarations and vectorised else []

    def _parameters(
        self, containers: Iterable[Container], indices: Iterable[str], body: Body
    ) -> list[str]:
        """Arrays and the scalars that the body writes come by address, the rest by value."""
        declared = []
        for container in containers:
            by_address = container.shape or container.name in written_names(body)
            if by_address and not container.shape:
                self.indirect.add(container.name)
            star = "*restrict " if by_address else ""
            declared.append(f"{C_TYPES[container.dtype]} {star}{self.name(container.name)}")
        return declared + [f"long long {self.name(index)}" for index in indices]

    def main_function(self, body: Body) -> None:
        program = self.program
        passed = passed_containers(program)
        parameters = self._parameters(passed, program.symbols, body)
        declared = ", ".join(parameters + ["struct gpu *gpu"] * bool(self.device_calls)) or "void"
        with self.braces(f"static int {self.name(program.name)}body({declared})"):
            self.line("int fault = 0;")
            # With a device, an array that is not passed has no side on the host.
            private = [
                c for c in program.locals if c not in passed and not (c.shape and self.device_calls)
            ]
            self.block((), private)
            self._with_lifetimes(body, [c for c in private if _on_heap(c)])
            self.line("return fault;")

    def _with_lifetimes(self, body: Body, large: list[Container]) -> None:
        """Like NumPy, hold a temporary only from the first statement that needs it to the last."""
        used = [touched_names((statement,)) for statement in body]
        live: list[Container] = []
        numbers = {position: number for number, position in enumerate(self.laps, start=1)}
        if numbers:
            self.line("lap(0);")
        for position, statement in enumerate(body):
            later = frozenset[str]().union(*used[position + 1 :])
            new = [c for c in large if c.name in used[position] and c not in live]
            live += new
            self._allocate(new)
            with (
                self.braces("if (fault != OUT_OF_MEMORY)") if live else nullcontext(),
                self.heap(self._heap_locals((statement,))),
            ):
                self.statement(statement)
            for container in [c for c in live if c.name not in later]:
                self.line(f"release({self.name(container.name)});")
                live.remove(container)
            if position in numbers:
                self.line(f"lap({numbers[position]});")

    def _entry_point(self) -> None:
        arguments = []
        for position, container in enumerate(passed_containers(self.program)):
            by_value = not container.shape and container.name not in self.indirect
            arguments.append(
                f"{f'*({C_TYPES[container.dtype]} *)' * by_value}addresses[{position}]"
            )
        arguments += [f"sizes[{position}]" for position in range(len(self.program.symbols))]
        self.line("")
        parameters = "void **addresses, const long long *sizes"
        if self.device_calls:
            parameters += ", struct gpu *gpu"
            arguments.append("gpu")
        with self.braces(f"int {ENTRY_POINT}({parameters})"):
            self.line(f"return {self.name(self.program.name)}body({', '.join(arguments)});")

    def _heap_locals(self, body: Body) -> list[Container]:
        """The large locals of the loops that this function runs itself."""
        found: dict[Container, None] = {}
        for statement, path in walk_paths(body):
            steps = (*path, statement)
            away = any(
                isinstance(s, Launch) or (isinstance(s, Loop) and s.mode is Mode.THREADS)
                for s in steps
            )
            if isinstance(statement, Loop) and not away:
                found.update(dict.fromkeys(filter(_on_heap, statement.locals)))
        return list(found)

    @contextmanager
    def heap(self, containers: list[Container], in_team: bool = False) -> Iterator[None]:
        """Allocate once what every iteration needs. Without memory, the work is skipped."""
        names = [self.name(container.name) for container in containers]
        self._allocate(containers)
        if names and not in_team:
            with self.braces("else"):
                yield
        else:
            yield
        for name in names:
            self.line(f"release({name});")

    def _allocate(self, containers: list[Container]) -> None:
        for container in containers:
            name, c_type = self.name(container.name), C_TYPES[container.dtype]
            # Extents count as at least 1: a failed index check falls back on element 0.
            size = self.value(simplify(fold("mul", [op("max", e, 1) for e in container.shape])))
            self.types["allocate"] = _ALLOCATE
            self.line(f"{c_type} *restrict {name} = allocate(sizeof({c_type}) * ({bare(size)}));")
            self.line(f"if (!{name}) fault = OUT_OF_MEMORY;")

    def declare(self, container: Container) -> None:
        if not container.shape:
            super().declare(container)
        elif not _on_heap(container):
            array = f"{self.name(container.name)}[{self.value(container.elements)}]"
            self.line(f"_Alignas(64) {C_TYPES[container.dtype]} {array};")

    def statement(self, statement: Statement) -> None:
        if self.device_calls and isinstance(statement, Launch | Transfer):
            self.device_calls.write(statement)
        else:
            super().statement(statement)

    def look_ahead(self, statement: Statement, later: Statement) -> None:
        condition: Expr = TRUE
        if isinstance(later, If) and later.body and is_affine(later.condition):
            condition, later = later.condition, later.body[0]  # the version for whole tiles
        if cells := wanted_after(statement, later):
            with self.braces(f"if ({bare(self.value(condition))})"):
                for cell in cells:
                    self.line(f"__builtin_prefetch(&{self.element(cell)}, 1);")

    def assign(self, store: Assign) -> None:
        if store.combine and store.target.array in self.partials:
            store = replace(store, target=replace(store.target, array=_partial(store.target.array)))
        super().assign(store)

    def loop(self, loop: Loop) -> None:
        if loop.mode is Mode.THREADS:
            self._threads(loop)
        elif loop.mode is Mode.VECTOR:
            self._vector(loop)
        elif loop.mode is Mode.GRAPH and self.device_calls:
            self.device_calls.in_graphs(loop)
        elif loop.mode is Mode.UNROLLED and _has_ragged_vectors(loop):
            super().loop(loop)
        elif self._disappears(loop):
            for _ in self._copies(loop, 1):
                self.block(loop.body, loop.locals)
        else:
            if loop.mode is Mode.UNROLLED:
                self.line(f"#pragma GCC unroll {loop.width}")
            super().loop(loop)

    def _disappears(self, loop: Loop) -> bool:
        is_fixed = isinstance(loop.start, Const) and isinstance(loop.stop, Const)
        return loop.mode is Mode.UNROLLED and is_fixed and bool(tile_span(loop, self.ranges))

    def _copies(self, loop: Loop, step: int) -> Iterator[int]:
        for value in range(evaluate(loop.start, {}), evaluate(loop.stop, {}), step):
            with self.braces(""):
                self.line(f"const long long {self.name(loop.name)} = {value};")
                yield value

    def _vector(self, loop: Loop) -> None:
        stores = find_all(loop.body, Assign)
        lanes = vector_lanes(loop, self.cpu.vector_bytes)
        if lanes and self.partials.isdisjoint(written_names(loop.body)):
            kind, self.types[kind] = vector_type(stores[0].target.dtype, lanes)
            for _ in self._copies(loop, lanes):
                for store in stores:
                    self.line(vector_store(self, store, loop.name, kind))
            return
        # gcc takes the pragma to speak for inner loops too, and drops the dependences that they carry.
        # It can also lose lanes of a reduction under it, such as that of the checks' fault code.
        if all(map(self._disappears, find_all(loop.body, Loop))) and not checks_in(loop.body):
            self.line(f"#pragma omp simd simdlen({loop.width})")
        super().loop(loop)

    def _threads(self, loop: Loop) -> None:
        """Each thread runs a function of its own: OpenMP's outlining would lose `restrict`."""
        containers, indices = self.captured(loop)
        name = f"{self.name(self.program.name)}thread{len(self.functions)}"
        outer_indirect = self.indirect
        with self.apart() as lines:
            parameters = self._parameters(containers, indices, (loop,))
            by_address = set(self.indirect)
            with self.braces(f"\nstatic int {name}({', '.join(parameters) or 'void'})"):
                self._thread_body(loop)
        self.functions.append("\n".join(lines))
        arguments = []
        for container in containers:
            prefix = {(True, False): "&", (False, True): "*"}.get(
                (container.name in by_address, container.name in outer_indirect), ""
            )
            arguments.append(prefix + self.name(container.name))
        self.line("#pragma omp parallel reduction(max: fault)")
        self.line(f"fault = {name}({', '.join([*arguments, *map(self.name, indices)])});")

    def _thread_body(self, loop: Loop) -> None:
        accumulators = classify(self.program, *locate(self.program, loop.name)).accumulators
        updates = find_all(loop.body, Assign)
        operators = {
            s.target.array: s.combine
            for s in updates
            if s.combine and s.target.array in accumulators
        }
        partials = {
            name: replace(self.program.containers[name], name=_partial(name)) for name in operators
        }
        self.containers.update({partial.name: partial for partial in partials.values()})
        self.line("int fault = 0;")
        large = [
            *filter(_on_heap, partials.values()),
            *self._heap_locals((replace(loop, mode=Mode.SERIAL),)),
        ]
        with self.heap(large, in_team=True):
            for name, partial in partials.items():
                self.declare(partial)
                self._each_cell(partial, name, operators[name], merge=False)
            self.partials = set(partials)
            schedule = f"dynamic, {loop.width}" if loop.width else "static"
            self.line(f"#pragma omp for schedule({schedule}) nowait")
            with self.braces(self.header(loop)):
                if large:
                    self.line("if (fault == OUT_OF_MEMORY) continue;")
                self.block(loop.body, loop.locals)
            self.partials = set()
            if partials:
                # In the order of the threads, so that a sum comes out the same every time.
                self.line("#pragma omp barrier")
                self.line("#pragma omp for ordered schedule(static, 1) nowait")
                with self.braces("for (int turn = 0; turn < omp_get_num_threads(); turn++)"):
                    self.types["omp"] = "int omp_get_num_threads(void);"
                    self.line("#pragma omp ordered")
                    with self.braces(""):
                        for name, partial in partials.items():
                            self._each_cell(partial, name, operators[name], merge=True)
        self.line("return fault;")

    def _each_cell(self, partial: Container, array: str, operator: str, merge: bool) -> None:
        """Clear a thread's partial results, or add them to the array."""
        c_type = C_TYPES[partial.dtype]
        own, shared = (Load(f"?{role}", (), partial.dtype) for role in ("own", "shared"))
        count = f"(fault == OUT_OF_MEMORY ? 0 : {self.value(partial.elements)})"
        with self.braces(f"for (long long cell = 0, cells = {count}; cell < cells; cell++)"):
            mine = self.name(partial.name) + "[cell]" * bool(partial.shape)
            if not merge:
                self.line(
                    f"{mine} = {self.value(const(identity(operator, partial.dtype), partial.dtype))};"
                )
                return
            theirs = f"{self.name(array)}[cell]"
            self.line(
                f"const {c_type} {self.name(own.array)} = {mine}, {self.name(shared.array)} = {theirs};"
            )
            self.line(f"{theirs} = {bare(self.value(Op(operator, (shared, own), partial.dtype)))};")


def translation_unit(writers: Sequence[HostWriter]) -> str:
    parts = [
        "#include <math.h>\n#include <stdlib.h>",
        f"enum {{ OUT_OF_MEMORY = {OUT_OF_MEMORY} }};",
        *(line for writer in writers for line in writer.vector_math()),
        *dict.fromkeys(text for writer in writers for text in writer.types.values()),
        *dict.fromkeys(f"static inline {text}" for w in writers for text in w.helpers.values()),
        *(text for writer in writers for text in (*writer.functions, "", *writer.lines)),
    ]
    return "\n".join(parts) + "\n"


def _partial(name: str) -> str:
    return f"{name}.partial"
