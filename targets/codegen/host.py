"""Host code: C with threads and SIMD."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from autotune.ir.dtypes import C_TYPES
from autotune.ir.expr import ONE, Expr, Load, Op, Sym, fold, op
from autotune.ir.nodes import (
    Assign,
    Body,
    Container,
    HeapAlloc,
    HeapFree,
    KeepScalar,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Prefetch,
    Program,
    Statement,
    Storage,
    Transfer,
    While,
)
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import checks_in, find_all, written_names
from autotune.ir.work import has_long_steps
from autotune.targets.codegen.device_calls import DeviceCallWriter, names_on_host
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.library_calls import write_call
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.codegen.streams import write_streamed
from autotune.targets.codegen.threads import write_threads
from autotune.targets.codegen.vectors import vector_store
from autotune.targets.codegen.wraps import write_invariants, write_stretches
from autotune.targets.cpu.runtime import header
from autotune.targets.entry import ENTRY_POINT, OUT_OF_MEMORY, STOPPED, TIMESTAMPS
from autotune.targets.lowering.vectors import vector_form

_PRAGMAS = {Mode.UNROLLED: "GCC unroll {}", Mode.VECTOR: "omp simd simdlen({})"}
# Plain malloc, because glibc does not reuse the memory that aligned_alloc gave until much later.
# Large arrays ask for huge pages, as NumPy's do: they take fewer faults and TLB entries.
_ALLOCATE = """#include <sys/mman.h>
static inline void *allocate(size_t bytes) {
  const size_t huge = 2 << 20, unit = bytes < huge ? 64 : huge;
  char *raw = (char *)malloc(bytes + unit + sizeof raw);
  if (!raw) return 0;
  char **start = (char **)(((size_t)raw + sizeof raw + unit - 1) / unit * unit);
#ifdef MADV_HUGEPAGE
  if (unit == huge) madvise(start, bytes / huge * huge, MADV_HUGEPAGE);
#endif
  start[-1] = raw;
  return start;
}
static inline void release(void *start) { if (start) free(((char **)start)[-1]); }"""
_TIMESTAMP = f"""#include <time.h>
double *{TIMESTAMPS};  // set only while tuning: the latest time, and then each nest's total
static inline void timestamp(int n) {{
  struct timespec now;
  if (!{TIMESTAMPS} || clock_gettime(CLOCK_MONOTONIC, &now)) return;
  const double seconds = now.tv_sec + 1e-9 * now.tv_nsec;
  {TIMESTAMPS}[n] += seconds - {TIMESTAMPS}[0];
  {TIMESTAMPS}[0] = seconds;
}}"""


class Function(NamedTuple):
    name: str
    parameters: list[str]
    arguments: list[str]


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


class HostWriter(StatementWriter):
    branches = True

    def __init__(self, program: Program) -> None:
        super().__init__(program, {c: n for n, c in enumerate(checks_in(program.body), start=1)})
        self.device_calls: DeviceCallWriter | None = None
        self.functions: list[str] = []
        self._function_count = 0
        # For each accumulator of the thread being written, the name of that thread's own copy.
        self.partials: dict[str, str] = {}
        # For each streamed store of the loop being written, its place in a buffer.
        self.staged: dict[Load, Load] = {}
        # The statements that are timed apart, and the first loop in each.
        self.timed_nests: dict[Statement, str] = {}
        # The labels that end the blocks being written, and those that are jumped to.
        self._exits: list[str] = []
        self._used_exits: set[str] = set()

    def source(self) -> str:
        parts = (
            part
            for s in self.program.body
            for part in (s.body if isinstance(s, Loop) and has_long_steps(self.program, s) else [s])
        )
        nests = {part: found[0].name for part in parts if (found := find_all([part], Loop))}
        if len(nests) > 1 and not self.device_calls:
            self.timed_nests, self.types["timestamp"] = nests, _TIMESTAMP
        self.main_function()
        self._entry_point()
        if self.device_calls:
            self.types["gpu"] = self.device_calls.declarations()
        # Builds are told apart by their text.
        options = str(self.program.options)
        return f"// {options}\n" * bool(options) + translation_unit([self])

    def vector_math(self) -> list[str]:
        """glibc has vector forms of these. Declaring them spares us -ffast-math, which loses NaN."""
        declarations = [
            "#pragma omp declare simd notinbranch\n"
            f"{C_TYPES[call.dtype]} {name}({', '.join([C_TYPES[call.dtype]] * len(call.args))});"
            for name, call in self.math_calls.items()
            if not self.program.strict_fp
        ]
        available = "#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ >= 35"
        vectorised = any(loop.mode.is_vector for loop in find_all(self.program.body, Loop))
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

    def main_function(self) -> None:
        program, body = self.program, self.program.body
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
            self._top_level()
            self.fence(body)
            self.line("return fault;")

    def _top_level(self) -> None:
        if self.timed_nests:
            self.line("timestamp(0);")
        for statement in self.program.body:
            if isinstance(statement, HeapAlloc):
                self.allocate(self.name(statement.array), self.containers[statement.array])
            elif isinstance(statement, HeapFree):
                self.line(f"release({self.name(statement.array)});")
            else:
                with self.leavable():
                    self.statement(statement)

    @contextmanager
    def leavable(self) -> Iterator[None]:
        """A block that is skipped once the call is to end. Memory is released outside such blocks."""
        label = f"left{len(self._used_exits)}_{len(self._exits)}"
        self._exits.append(label)
        may_have_ended = self._used_exits or "allocate" in self.types
        with self.braces("if (fault < OUT_OF_MEMORY)") if may_have_ended else nullcontext():
            yield
        if self._exits.pop() in self._used_exits:
            self.line(f"{label}:;")

    def leave_if(self, condition: str, before: str = "") -> None:
        self._used_exits.add(self._exits[-1])
        self.line(f"if ({condition}) {{ {before}goto {self._exits[-1]}; }}")

    def include(self, name: str) -> None:
        self.types |= {"calls.h": header("calls.h"), name: header(name)}

    def fence(self, body: Body) -> None:
        """Other threads are sure to see streamed stores only after a fence."""
        if self.program.options.streams and any(loop.streamed for loop in find_all(body, Loop)):
            self.include("streaming.h")
            self.line("autotune_fence();")

    def poll(self, statement: Loop | While) -> None:
        if statement.polls if isinstance(statement, While) else statement.poll_interval == 1:
            self.include("stopping.h")
            self.leave_if("autotune_must_stop()", f"fault = {STOPPED}; ")

    def _entry_point(self) -> None:
        arguments = []
        for position, container in enumerate(passed_containers(self.program)):
            by_value = not container.shape and container.name not in self.indirect
            arguments.append(f"{'*' * by_value}({C_TYPES[container.dtype]} *)addresses[{position}]")
        arguments += [f"sizes[{position}]" for position in range(len(self.program.symbols))]
        self.line("")
        parameters = "void **addresses, const long long *sizes"
        if self.device_calls:
            parameters += ", struct gpu *gpu"
            arguments.append("gpu")
        can_stop = "stopping.h" in self.types
        with self.braces(
            f"{'static int unpack' if can_stop else f'int {ENTRY_POINT}'}({parameters})"
        ):
            self.line(f"return {self.name(self.program.name)}body({', '.join(arguments)});")
        if can_stop:
            with self.braces(f"int {ENTRY_POINT}({parameters})"):
                self.line("return autotune_stoppable(unpack, addresses, sizes);")

    def allocate(self, name: str, container: Container, factor: str = "") -> None:
        c_type = C_TYPES[container.dtype]
        # Extents count as at least 1: a failed index check falls back on element 0.
        size = self.value(
            simplify(fold("mul", [op("max", e, 1) for e in container.shape or [ONE]]))
        )
        self.types["allocate"] = _ALLOCATE
        self.line(
            f"{c_type} *restrict {name} = ({c_type} *)allocate(sizeof({c_type}) * {factor}({bare(size)}));"
        )
        self.line(f"if (!{name} && fault < OUT_OF_MEMORY) fault = OUT_OF_MEMORY;")

    def declare(self, container: Container) -> None:
        if not container.shape:
            super().declare(container)
        elif not container.on_heap:
            array = f"{self.name(container.name)}[{self.value(container.elements)}]"
            self.line(f"_Alignas(64) {C_TYPES[container.dtype]} {array};")

    def statement(self, statement: Statement) -> None:
        if self.device_calls and isinstance(statement, Launch | Transfer):
            self.device_calls.write(statement)
        elif isinstance(statement, LibraryCall):
            write_call(self, statement)
            self.leave_if("fault >= OUT_OF_MEMORY")
        elif isinstance(statement, Prefetch):
            self.line(f"__builtin_prefetch(&{self.element(statement.target)}, 1);")
        elif isinstance(statement, KeepScalar):
            self.line('__asm__ volatile("" :);')
        else:
            super().statement(statement)
        if statement in self.timed_nests:
            self.line(f"timestamp({1 + list(self.timed_nests).index(statement)});")

    def assign(self, store: Assign) -> None:
        if store.combine and (copy := self.partials.get(store.target.array)):
            store = replace(store, target=replace(store.target, array=copy))
        if store.combine in ("minimum", "maximum"):
            update = Op(store.combine, (store.target, store.value), store.value.dtype)
            store = replace(store, value=vector_form(update), combine=None)
        super().assign(replace(store, target=self.staged.get(store.target, store.target)))

    def loop(self, loop: Loop) -> None:
        outer, self.branches = self.branches, self.branches and not loop.mode.is_vector
        self._loop(loop)
        self.branches = outer

    def _loop(self, loop: Loop) -> None:
        match loop.mode:
            case _ if loop.is_outlined:
                self._outlined(loop)
            case _ if loop.streamed:
                write_streamed(self, loop)
            case Mode.THREADS:
                write_threads(self, loop)
            case Mode.GRAPH if self.device_calls:
                self.device_calls.in_graphs(loop)
            case Mode.EXPLICIT_VECTOR:
                for _ in self._copies(loop, loop.width):
                    for store in find_all(loop.body, Assign):
                        self.line(vector_store(self, store, loop))
            case Mode.FULLY_UNROLLED:
                for _ in self._copies(loop, 1):
                    self.block(loop.body, loop.locals)
            case _ if loop.safe_if:
                self._with_and_without_checks(loop, loop.safe_if)
            case _ if loop.poll_interval > 1:
                self._strips(loop)
            case _ if loop.invariants:
                write_invariants(self, loop)
            case _ if loop.wraps:
                write_stretches(self, loop)
            case _ if loop.overlaps:
                spare = evaluate(simplify(op("sub", loop.stop, loop.start)), {}) % loop.width
                end, last = (simplify(op("sub", loop.stop, n)) for n in (spare, loop.width))
                self.loop(replace(loop, stop=end, overlaps=False))
                self.loop(replace(loop, start=last, overlaps=False))
            case _:
                if pragma := _PRAGMAS.get(loop.mode):
                    self.line(f"#pragma {pragma.format(loop.width)}")
                super().loop(loop)

    def _with_and_without_checks(self, loop: Loop, is_safe: Expr) -> None:
        plain = replace(loop, safe_if=None)
        with self.braces(f"if ({bare(self.value(is_safe))})"):
            self.passing = frozenset(loop.safe_checks)
            self.loop(plain)
            self.passing = frozenset()
        with self.braces("else"):
            self.loop(plain)

    def _outlined(self, loop: Loop) -> None:
        with self.function("loop", loop) as function:
            head = f"__attribute__((noinline)) static void {function.name}"
            with self.braces(f"\n{head}({', '.join(function.parameters)})"):
                self.loop(replace(loop, is_outlined=False))
        self.line(f"{function.name}({', '.join(function.arguments)});")

    @contextmanager
    def function(self, role: str, loop: Loop) -> Iterator[Function]:
        """Write a function of its own for a loop, which is given all that the loop uses."""
        containers, indices = self.captured(loop)
        self._function_count += 1
        name, outer = f"{self.name(self.program.name)}{role}{self._function_count}", self.indirect
        with self.apart() as lines:
            parameters = self._parameters(containers, indices, (loop,))
            prefixes = {(True, False): "&", (False, True): "*"}
            arguments = [
                prefixes.get((c.name in self.indirect, c.name in outer), "") + self.name(c.name)
                for c in containers
            ]
            yield Function(name, parameters, [*arguments, *map(self.name, indices)])
        self.functions.append("\n".join(lines))

    def _strips(self, loop: Loop) -> None:
        start, stop = Sym(f"{loop.name}?strip"), Sym(f"{loop.name}?end")
        strip, end, limit = self.value(start), self.value(stop), self.value(loop.stop)
        strips = replace(loop, name=start.name, poll_interval=1)
        with self.braces(self.header(strips, step=str(loop.poll_interval))):
            self.poll(strips)
            full = f"{strip} + {loop.poll_interval}"
            self.line(f"const long long {end} = {full} < {limit} ? {full} : {limit};")
            self.loop(replace(loop, start=start, stop=stop, poll_interval=0))

    def _copies(self, loop: Loop, step: int) -> Iterator[int]:
        for value in range(evaluate(loop.start, {}), evaluate(loop.stop, {}), step):
            with self.braces(""):
                self.line(f"const long long {self.name(loop.name)} = {value};")
                yield value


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
