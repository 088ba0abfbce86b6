"""The statements that host code and device code write alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from autotune.ir.expr import Check, Const, Op, symbols
from autotune.ir.kernels import synchronises
from autotune.ir.nodes import Assign, Body, Container, If, Loop, Mode, Program, Statement, While
from autotune.ir.tree import find_all, local_names, loop_range, symbols_in, touched_names
from autotune.targets.codegen.expressions import ExpressionWriter, bare


class StatementWriter(ExpressionWriter):
    def __init__(self, program: Program, faults: Mapping[Check, int]) -> None:
        super().__init__(program, faults)
        self.can_stop = bool(faults)
        self.lines: list[str] = []
        self._depth = 0

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def apart(self) -> Iterator[list[str]]:
        """Write a function of its own in the middle of another."""
        saved = self.lines, self._depth, self.indirect
        self.lines, self._depth, self.indirect = [], 0, set()
        yield self.lines
        self.lines, self._depth, self.indirect = saved

    def captured(self, statement: Statement) -> tuple[list[Container], list[str]]:
        """The containers and the symbols that a statement takes from its surroundings."""
        used = touched_names((statement,)) - local_names([statement])
        containers = [c for name, c in self.program.containers.items() if name in used]
        shapes = [self.program.containers[name].shape for name in touched_names((statement,))]
        needed = symbols_in([statement]).union(*(symbols(e) for shape in shapes for e in shape))
        return containers, sorted(needed - {loop.name for loop in find_all([statement], Loop)})

    def declare(self, container: Container) -> None:
        size = f"[{self.index(container.elements)}]" if container.shape else " = 0"
        self.line(f"{self.c_type(container.dtype)} {self.name(container.name)}{size};")

    def block(self, body: Body, private: Iterable[Container] = ()) -> None:
        for container in private:
            self.declare(container)
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Assign():
                self.assign(statement)
            case Loop(name):
                self.ranges[name] = loop_range(statement, self.ranges)
                self.loop(statement)
            case If(condition, then, orelse):
                with self.braces(f"if ({bare(self.value(condition))})"):
                    self.block(then)
                if orelse:
                    with self.braces("else"):
                        self.block(orelse)
            case While(condition, body):
                # After a fault the values are meaningless, and might keep the loop going for ever.
                stop = "!fault && " if self.can_stop and not synchronises(body) else ""
                with self.braces(f"while ({stop}{self.value(condition)})"):
                    self.poll(statement)
                    self.block(body)
            case _:
                raise AssertionError(f"{type(statement).__name__} is out of place")

    def poll(self, statement: Loop | While) -> None:
        """Begin an iteration by looking for Ctrl-C, where the code can do that."""

    def assign(self, store: Assign) -> None:
        value = store.value
        if store.combine:
            value = Op(store.combine, (store.target, value), value.dtype)
        self.line(f"{self.element(store.target)} = {bare(self.value(value))};")

    def header(self, loop: Loop, first: str = "", step: str = "") -> str:
        index, kind = self.name(loop.name), self.index_type(loop.name)
        start = bare(self.index(loop.start)) + (f" + {first}" if first else "")
        start = first if first and loop.start == Const(0) else start
        advance = f"{index} += {step}" if step else f"{index}++"
        return f"for ({kind} {index} = {start}; {index} < {self.index(loop.stop)}; {advance})"

    def loop(self, loop: Loop) -> None:
        with self.braces(self.header(loop)):
            self.poll(loop)
            match loop.body:
                case [If(condition, body)] if loop.mode is Mode.EARLY_EXIT:
                    self.line(f"if (!{self.value(condition)}) break;")
                    self.block(body, loop.locals)
                case _:
                    self.block(loop.body, loop.locals)
