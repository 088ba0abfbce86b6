"""A kernel's source, and the program that it becomes for the arguments of one call."""

from __future__ import annotations

import inspect
import keyword
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune.frontends.core.signature import (
    ArgumentType,
    Lifted,
    Watch,
    is_generator,
    returned_items,
)
from autotune.frontends.python.calls import defaults_of
from autotune.frontends.python.lift import lift
from autotune.frontends.python.numba_support import undecorated
from autotune.frontends.python.source import body_of
from autotune.ir.bounds import resolve, size_symbols
from autotune.ir.errors import UnsupportedError, UsageError, unknown
from autotune.ir.expr import Expr
from autotune.ir.fingerprints import fingerprint, structure
from autotune.ir.half_precision import with_wide_accumulators
from autotune.ir.immutable import node
from autotune.ir.nodes import Container, Program, Storage
from autotune.ir.simplify import evaluate
from autotune.ir.templates import with_knobs
from autotune.kernels.arguments import Arguments
from autotune.kernels.pickling import Sources, packed, remember_sources
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.libraries import default_place
from autotune.targets.machine import Target, find_target, target_name

if TYPE_CHECKING:
    from autotune.results.records import StudyKey

_MOST_LIFTED = 16
OBJECTIVES = ("host", "device")


class Expected(NamedTuple):
    """What a template's results are checked against, and the relative error that they may have."""

    reference: Callable[..., Any] | None = None
    tolerance: float | None = None


@node
class Call:
    """A kernel together with the arguments of one call."""

    lifted: Lifted
    arguments: Arguments
    expected: Expected = Expected()

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: self.arguments.sizes[name] for name in _size_symbols(self.lifted.program)}

    @cached_property
    def program(self) -> Program:
        """The program for these sizes. Raises if they put a subscript out of range."""
        if (template := self.lifted.program.template) and (rules := template.rules):
            program = replace(self.lifted.program, sizes=tuple(self.sizes.items()))
            return with_knobs(program, rules.defaults_for(program))
        with within_depth(self.lifted.program.name):
            resolved = _resolved(self.lifted.program, tuple(self.arguments.sizes.items()))
        return replace(self.with_results_placed(resolved), sizes=tuple(self.sizes.items()))

    def with_results_placed(self, program: Program) -> Program:
        """Returned arrays follow the arguments to the device."""
        arrays = {item.name for item in returned_items(self.lifted.returns) if not item.scalar}
        on_device = arrays & set(program.results)
        return _moved(program, on_device, Storage.DEVICE) if program.resident else program

    def target(self, name: str, arch: str | None = None, emulate: bool = False) -> Target:
        """Resolve a target name. Device arrays decide what `auto` means, the GPU, and emulation."""
        ordinal = None
        if place := self.arguments.place:
            name = place.library.dialect if target_name(name) == "auto" else name
            emulate |= place.library.emulated and target_name(name) != "cpu"
            ordinal = None if place.library.emulated else place.ordinal
        target = find_target(name, arch, emulate, ordinal)
        self.require_usable(target)
        return target

    def require_usable(self, target: Target) -> None:
        place, template = self.arguments.place, self.lifted.program.template
        if template and template.is_c == bool(target.gpu):
            raise UsageError(
                f"`{self.lifted.program.name}` is written for {'the CPU' if template.is_c else 'a GPU'}, "
                f"and cannot run on {target.name}"
            )
        if place and (target.name, target.emulated) != (
            place.library.dialect,
            place.library.emulated,
        ):
            wanted = f'target="{place.library.dialect}", emulate={place.library.emulated}'
            raise UsageError(
                f"the arrays are on {place}, and the target is "
                f"{'emulated ' * target.emulated}{target.name}: use {wanted}, or copy them to the host"
            )

    def place(self, target: Target) -> Place | None:
        """The device and array library that the call runs with, or None on a CPU target."""
        return (self.arguments.place or default_place(target)) if target.gpu else None

    def with_objective(self, objective: str | None, target: Target) -> Call:
        """This call as if its array arguments were all on the `device`, or all on the `host`.

        The result is for measuring and lookup, not for running. CPU targets ignore the objective.
        """
        if not (objective := objective_name(objective)) or not target.gpu:
            return self
        arrays = self.arguments.originals.keys() - self.lifted.captured.keys()
        program = _moved(self.lifted.program, arrays, Storage(objective))
        return replace(self, lifted=replace(self.lifted, program=program))

    def as_timed(self, objective: str | None, target: Target) -> Call:
        """No knob of a template changes its transfers, so it is timed without them."""
        return self.with_objective("device" if self.lifted.program.template else objective, target)

    def meets(self, assumptions: Iterable[Expr]) -> bool:
        return all(evaluate(assumption, self.arguments.sizes) for assumption in assumptions)

    def key(self, target: Target) -> StudyKey:
        from autotune.results.records import StudyKey  # a bundle needs no schedules

        program = self.lifted.program
        is_resident = program.resident or (program.template and target.gpu)
        return StudyKey(
            fingerprint(self.lifted.program),
            target.name,
            target.device,
            "device" if is_resident else "host",
            tuple(self.sizes.values()),
            structure(self.lifted.program),
            fingerprint(self.lifted.program, sorts_terms=False),
        )


def signature_of(names: list[str]) -> inspect.Signature:
    """`inspect` accepts a parameter named like a Python keyword only as positional-only."""
    last = max((n for n, name in enumerate(names) if keyword.iskeyword(name)), default=-1)
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY
    return inspect.Signature(
        [inspect.Parameter(name, kinds[n <= last]) for n, name in enumerate(names)]
    )


def objective_name(name: object) -> str | None:
    if name is not None and (not isinstance(name, str) or name.lower() not in OBJECTIVES):
        raise UsageError(unknown("objective", name, OBJECTIVES))
    return name and name.lower()


def _moved(program: Program, names: Collection[str], storage: Storage) -> Program:
    def moved(containers: Iterable[Container]) -> tuple[Container, ...]:
        return tuple(replace(c, storage=storage) if c.name in names else c for c in containers)

    return replace(program, arguments=moved(program.arguments), locals=moved(program.locals))


@lru_cache(maxsize=256)
def _size_symbols(program: Program) -> list[str]:
    return size_symbols(program)


@lru_cache(maxsize=256)
def _resolved(program: Program, sizes: tuple[tuple[str, int], ...]) -> Program:
    return with_wide_accumulators(resolve(program, dict(sizes)))


@contextmanager
def within_depth(name: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedError(
            f"`{name}` nests its expressions or blocks too deeply. Split them with variables."
        ) from None


class Outline(NamedTuple):
    """All that lifting knows of a call's numbers and arrays, besides their types."""

    sizes: Mapping[str, int]
    lengths: Mapping[str, int]
    # The arguments themselves, for the members of objects. A bundle keeps none.
    supplier: Arguments | None = None

    @staticmethod
    def of(arguments: Arguments) -> Outline:
        lengths = {name: arguments.arrays[name].size for name in arguments.originals}
        return Outline(dict(arguments.sizes), lengths)


class Source(ABC):
    """A function, lifted to IR once for each set of argument types and assumptions on shapes."""

    allow_tf32 = False

    def __init__(self, name: str, file: str, signature: inspect.Signature, strict_fp: bool) -> None:
        self.name = name
        self.file = file
        self.signature = signature
        self.strict_fp = strict_fp
        self._lifted: dict[object, list[Lifted]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lifted": {}}

    def with_strictness(self, strict_fp: bool, allow_tf32: bool = False) -> Source:
        if strict_fp and allow_tf32:
            raise UsageError("`strict_fp` keeps every rounding, so it cannot go with `allow_tf32`")
        # `copy.copy` would do all the work of pickling.
        other = object.__new__(type(self))
        vars(other).update(vars(self), strict_fp=strict_fp, allow_tf32=allow_tf32, _lifted={})
        return other

    def arguments(self, given: Mapping[str, Any], layouts: bool) -> Arguments:
        """A source that works out its own addresses needs contiguous arrays, and takes no layouts."""
        return Arguments(given)

    @abstractmethod
    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted: ...

    def lifted(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        lifted = self.lift(types, outline)
        return replace(lifted, program=replace(lifted.program, allow_tf32=self.allow_tf32))

    @abstractmethod
    def call(self, lifted: Lifted, arguments: Arguments) -> Call | None:
        """Return the call, or None if `lifted` is out of date or does not suit the arguments."""

    def by_name(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter in such a call."""
        try:
            bound = self.signature.bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(
                f"wrong arguments for `{self.name}{self.signature}`: {error}"
            ) from None
        bound.apply_defaults()
        return bound.arguments

    def bind(
        self, args: Sequence[Any], keywords: Mapping[str, Any] | None = None, layouts: bool = True
    ) -> Call:
        """Without `layouts`, the program is that of contiguous arrays, as a bundle needs."""
        given = self.by_name(args, keywords or {})
        arguments = self.arguments(given, layouts)
        known = self._lifted.setdefault(tuple(arguments.types.values()), [])
        for lifted in known:
            if (call := self.call(lifted, arguments)) and call.meets(lifted.guards):
                return call
            arguments = self.arguments(given, layouts)
        with within_depth(self.name):
            lifted = self.lifted(
                arguments.types, Outline.of(arguments)._replace(supplier=arguments)
            )
        known[:] = [lifted, *known[:_MOST_LIFTED]]
        if not (call := self.call(lifted, arguments)):
            raise UnsupportedError(
                f"`{self.name}` reads something from outside that is new at each reading, such as "
                "a property that makes an array. Pass it as an argument."
            )
        return call


class PythonSource(Source):
    def __init__(self, function: Any, strict_fp: bool) -> None:
        if not isinstance(function := undecorated(function), FunctionType):
            raise UsageError(
                f"a kernel is a plain Python function, not a {type(function).__name__}: "
                "options of `autotune.kernel` go by keyword"
            )
        super().__init__(
            function.__name__,
            function.__code__.co_filename,
            inspect.signature(function, follow_wrapped=False),
            strict_fp,
        )
        self.function = function
        self._defaults = Watch(partial(defaults_of, function), defaults_of(function))
        # Read the source before its file can change. If that fails, the first call reports why.
        with suppress(UnsupportedError):
            body_of(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (*packed(self.function), self.strict_fp), {"allow_tf32": self.allow_tf32}

    def arguments(self, given: Mapping[str, Any], layouts: bool) -> Arguments:
        return Arguments(given, layouts=layouts)

    def bind(
        self, args: Sequence[Any], keywords: Mapping[str, Any] | None = None, layouts: bool = True
    ) -> Call:
        if not self._defaults.holds():
            self.signature = inspect.signature(self.function, follow_wrapped=False)
            self._defaults = Watch(self._defaults.read, self._defaults.read())
        return super().bind(args, keywords, layouts)

    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        return lift(self.function, types, outline.sizes, self.strict_fp, outline.supplier)

    def call(self, lifted: Lifted, arguments: Arguments) -> Call | None:
        if not all(watch.holds() for watch in lifted.watches):
            return None
        try:
            # Sets compare hashes too, which tells the dtype float64 from None.
            if {(m, arguments.member(m)) for m in lifted.members} != set(lifted.members.items()):
                return None
        except UsageError:
            return None
        for name, value in lifted.captured.items():
            if not is_generator(value):
                arguments.add_array(name, value)
            elif name not in arguments.objects:
                arguments.take(name, value)
        known = ChainMap(arguments.sizes, arguments.scalars()) if lifted.derived else {}
        for name, recipe in lifted.derived.items():
            if (size := recipe.size(known)) is None:
                return None
            arguments.sizes[name] = size
        return Call(lifted, arguments)


def _restored(function: FunctionType, sources: Sources, strict_fp: bool) -> Source:
    remember_sources(sources)
    return PythonSource(function, strict_fp)
