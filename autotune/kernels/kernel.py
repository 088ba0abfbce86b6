"""The callable that users hold."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, overload

from autotune.ir.errors import BundleError, SetupError, StorageError
from autotune.ir.printer import library_calls_text
from autotune.kernels.bundles.reading import Bundle, BundleLocation, opened
from autotune.kernels.forks import without_forks
from autotune.kernels.pickling import found_by_name
from autotune.kernels.running import Choice, run
from autotune.kernels.shortcuts import MISSED, Shortcuts
from autotune.kernels.source import Call, PythonSource, Source, within_depth
from autotune.results.location import Location
from autotune.targets.machine import Target, target_name

if TYPE_CHECKING:
    from autotune.kernels.selection import Selector

Function: TypeAlias = Callable[..., Any]
_MOST_REMEMBERED = 1024


class _Unbundled(BundleError):
    """The bundle has the kernel, but not for such shapes, and nothing can be compiled."""


class Kernel:
    """Runs the best stored schedule for its arguments, else the default. It never searches."""

    # Counts the tunings in this process, each of which may have stored a better schedule.
    generation: ClassVar[int] = 0

    def __init__(
        self,
        function: Function | Source,
        target: str = "auto",
        db: Location = None,
        strict_fp: bool = False,
        bundle: BundleLocation = None,
        allow_tf32: bool = False,
    ) -> None:
        self.definition = (
            function if isinstance(function, Source) else PythonSource(function, strict_fp)
        )
        if allow_tf32:
            self.definition = self.definition.with_strictness(self.definition.strict_fp, True)
        if isinstance(self.definition, PythonSource):
            self.python_function: Function = self.definition.function
            functools.update_wrapper(self, self.python_function)
            self.__qualname__: str = self.__qualname__.removesuffix(".python_function")
        else:
            self.__signature__ = self.definition.signature
            self.__name__ = self.__qualname__ = self.definition.name
            self.globals: MutableMapping[str, Any] = getattr(self.definition, "globals", {})
        self.target = target_name(target)
        self.db = db
        self.bundle = bundle
        self._forget()

    def target_for(self, wanted: str | None) -> str:
        """A hand-written kernel has only one kind of target, so there `auto` means its own."""
        name = self.target if wanted is None else target_name(wanted)
        return self.target if name == "auto" and hasattr(self.definition, "template") else name

    def _forget(self) -> None:
        self._generation = Kernel.generation
        self._selector: Selector | None = None
        self._by_size: dict[object, Choice] = {}
        self._shortcuts = Shortcuts()

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Another process may have another `__main__`.
        if found_by_name(self) is self and self.__module__ != "__main__":
            return self.__qualname__
        return Kernel, (self.definition, self.target, self.db, False, self.bundle)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """In a class, a kernel of a Python function is a method."""
        is_method = instance is not None and hasattr(self, "python_function")
        # A kernel that was defined elsewhere is only kept in the class, as it would be in a module.
        is_defined_there = is_method and "." in self.__qualname__.rpartition("<locals>.")[2]
        return MethodType(self, instance) if is_defined_there else self

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._generation != Kernel.generation:
            self._forget()
        if not keywords and (
            (result := self._shortcuts.run(args)) is not MISSED
            or (result := self._shortcuts.search(args)) is not MISSED
        ):
            return result
        try:
            with without_forks():
                call, target, choice, is_new = self._prepared(args, keywords)
                place = call.place(target)
        except _Unbundled as gap:
            warnings.warn(f"{gap} It runs as plain Python.", stacklevel=2)
            return self.python_function(*args, **keywords)
        result = run(choice.executable, call, place)
        # A shortcut takes longer to make than a call without one, and many shapes never come again.
        if not keywords and not (is_new and choice.is_generic):
            self._shortcuts.learn(choice.executable, call, place, args, self.definition.signature)
        return result

    def explain(self, *args: Any, **keywords: Any) -> str:
        """Say which schedule a call with these arguments gets, and why. Nothing is run."""
        if self._generation != Kernel.generation:
            self._forget()
        try:
            with without_forks():
                call, target, choice, _ = self._prepared(args, keywords)
        except _Unbundled as gap:
            return f"{gap} It runs as plain Python."
        sizes = "takes its sizes at run time" if choice.is_generic else "is made for these sizes"
        return (
            f"`{self.__name__}` on {target.device or target.name} gets {choice.reason}.\n"
            f"Its code {sizes}, under this schedule:\n{choice.schedule_text()}"
            f"{library_calls_text(call.lifted.program)}"
        )

    def _prepared(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Target, Choice, bool]:
        """The last item is whether these sizes are new."""
        bundle = opened(self.bundle)
        call = self.definition.bind(args, keywords, layouts=not bundle)
        is_open = bundle and self.target == "auto" and not call.arguments.place
        target = call.target("cpu" if bundle and is_open and bundle.is_for_cpus else self.target)
        key = call.lifted.program, tuple(call.sizes.values()), target
        known = self._by_size.get(key)
        if known and call.meets(known.executable.artifact.assumptions):
            return call, target, known, False
        if len(self._by_size) > _MOST_REMEMBERED:
            self._by_size = {}
        with within_depth(self.__name__):
            choice = self._by_size[key] = self._chosen(call, target, bundle)
        return call, target, choice, True

    def _chosen(self, call: Call, target: Target, bundle: Bundle | None) -> Choice:
        if bundle and (choice := bundle.choose(self.definition, call, target)):
            return choice
        from autotune.kernels.selection import Selector  # slow to import, and no bundle needs it

        self._selector = self._selector or Selector(self.db)
        try:
            return self._selector.choose(call, target)
        except (SetupError, StorageError) as error:
            if not bundle:
                raise
            is_plain = hasattr(self, "python_function") and not target.gpu
            kind = (
                _Unbundled if is_plain and bundle.has_types(self.definition, call) else BundleError
            )
            raise kind(
                f"the bundle {bundle.folder} has no code for this call of `{self.__name__}` on "
                f"{target.device or target.name}, and none can be compiled: {str(error).rstrip('.')}."
            ) from None


@overload
def kernel(
    fn: Function,
    target: str = ...,
    db: Location = ...,
    strict_fp: bool = ...,
    bundle: BundleLocation = ...,
    allow_tf32: bool = ...,
) -> Kernel: ...
@overload
def kernel(
    *,
    target: str = ...,
    db: Location = ...,
    strict_fp: bool = ...,
    bundle: BundleLocation = ...,
    allow_tf32: bool = ...,
) -> Callable[[Function], Kernel]: ...
def kernel(
    fn: Function | None = None,
    target: str = "auto",
    db: Location = None,
    strict_fp: bool = False,
    bundle: BundleLocation = None,
    allow_tf32: bool = False,
) -> Kernel | Callable[[Function], Kernel]:
    """Make a function run as compiled code, under the best schedule that is known for it."""
    if fn is None:
        return functools.partial(
            kernel, target=target, db=db, strict_fp=strict_fp, bundle=bundle, allow_tf32=allow_tf32
        )
    if isinstance(fn, MethodType):
        return MethodType(
            kernel(fn.__func__, target, db, strict_fp, bundle, allow_tf32), fn.__self__
        )
    source = fn.definition.with_strictness(strict_fp) if isinstance(fn, Kernel) else fn
    target = fn.target_for(target) if isinstance(fn, Kernel) else target
    return Kernel(source, target, db, strict_fp, bundle, allow_tf32)


def load_c(
    path: str | os.PathLike[str],
    function: str | None = None,
    *,
    defines: Mapping[str, object] | Iterable[str] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    target: str = "auto",
    db: Location = None,
    strict_fp: bool = False,
    bundle: BundleLocation = None,
    allow_tf32: bool = False,
    globals: MutableMapping[str, Any] | None = None,
) -> Kernel:
    """A kernel from a C function, with arguments in C's order. `globals` keeps the file's state."""
    from autotune.kernels.c_source import CSource  # the parser is slow to import

    source = CSource(path, function, defines, include_dirs, strict_fp, bundle, globals)
    return Kernel(source, target, db, strict_fp, bundle, allow_tf32)
