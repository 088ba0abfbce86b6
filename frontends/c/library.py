"""Translates calls of the C library's functions for memory, and of OpenMP's."""

from __future__ import annotations

from collections.abc import Sequence

from pycparser import c_ast

from autotune.frontends.c import pointers
from autotune.frontends.c.interface import Interface
from autotune.frontends.c.objects import Element, Typed
from autotune.frontends.c.parsing import Node
from autotune.frontends.c.types import INT, VOID, CType

# The function means what it does on one thread, and the schedule decides about threads.
_ON_ONE_THREAD = {
    "omp_get_thread_num": 0,
    "omp_get_num_threads": 1,
    "omp_get_max_threads": 1,
    "omp_in_parallel": 0,
}
_WITHOUT_EFFECT = ("omp_set_num_threads", "omp_set_dynamic", "omp_set_nested")


class Library(Interface):
    def library_call(self, name: str, args: Sequence[Node]) -> Typed:
        match name, args:
            case "free", [_]:
                pass
            case "memcpy", [target, source, size]:
                self._copy_memory(self._uncast(target), self._uncast(source), self.number(size))
            case "memset", [target, c_ast.Constant(value="0"), size]:
                self._copy_memory(self._uncast(target), None, self.number(size))
            case _, [] if name in _ON_ONE_THREAD:
                if name == "omp_get_thread_num":
                    self._require_any_team()
                return self.constant(_ON_ONE_THREAD[name], INT.dtype)
            case _, [setting] if name in _WITHOUT_EFFECT:
                self.effect(setting)
            case _ if name.startswith("omp_"):
                raise self.refuse(
                    f"`{name}` cannot be called in a kernel, whose threads the schedule decides",
                    "Leave it out, or call it outside",
                )
            case _:
                raise self.refuse(
                    f"`{name}` cannot be called in a kernel",
                    "Define it in this file, or call it outside and pass its result in",
                )
        return Typed(self.nothing(), CType(VOID))

    def _require_any_team(self) -> None:
        """One thread would do only its share of work that is split among a fixed number."""
        own = self.unit.declarations
        asks = any({"omp_get_num_threads", "omp_get_max_threads"} & {*d.words} for d in own)
        if not asks and not any("for" in pragma for d in own for pragma in d.openmp):
            raise self.refuse(
                "this seems to count on a certain number of threads",
                "Divide the work by `omp_get_num_threads()`, or write a plain loop",
            )

    def _uncast(self, node: Node) -> Typed:
        is_untyped = isinstance(node, c_ast.Cast) and self.type_of(node.to_type).dtype == VOID
        return self.value(node.expr if is_untyped else node)

    def _copy_memory(self, target: Typed, source: Typed | None, size: Typed) -> None:
        item = target.type.pointee
        if (
            not target.type.extents
            or item.dtype == VOID
            or None in item.extents
            or (source and not source.type.points_like(target.type))
        ):
            raise self.refuse("this only works on arrays of one type", "Write it as loops")
        source = source and self.converted(source, target.type) if item.extents else source
        count = self.apply(pointers.elements_in, size.node, self.size_of(item).node)
        if target.place or (source and source.place):
            if not self.is_one(size, item):
                self.into_array(target if target.place or not source else source)
            self.copy(
                self.fixed(self.pointed_at(target)), source and self.fixed(self.pointed_at(source))
            )
            return
        target = target._replace(node=self.saved(target.node))
        source = source and source._replace(node=self.saved(source.node))
        with self.counting(count) as position:
            self.copy(Element(target, position), source and Element(source, position))
