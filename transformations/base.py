"""What every transformation shares: a frozen value with a JSON form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Self,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from autotune.ir.errors import IllegalScheduleError, UnknownTransformationError, UsageError, unknown
from autotune.ir.nodes import Program
from autotune.ir.tree import loop_names
from autotune.transformations.made import Made, NewElement, Role

T = TypeVar("T")
LoopName: TypeAlias = Annotated[str, "loop"]
ArrayName: TypeAlias = Annotated[str, "array"]
KernelName: TypeAlias = Annotated[str, "kernel"]
_ELEMENT_TYPES: dict[Any, str] = {
    name: get_args(name)[1] for name in (LoopName, ArrayName, KernelName)
}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise IllegalScheduleError(reason)


def require_between(value: int, low: int, high: int, what: str) -> None:
    require(low <= value <= high, f"{what} must be between {low} and {high}, not {value}")


@dataclass(frozen=True)
class _Field:
    name: str
    type: Any
    repeated: bool
    optional: bool


@cache
def _fields(cls: type[Transformation]) -> list[_Field]:
    hints = get_type_hints(cls, include_extras=True)
    found = []
    for field in fields(cls):
        repeated = get_origin(hints[field.name]) is tuple
        kind = get_args(hints[field.name])[0] if repeated else hints[field.name]
        found.append(_Field(field.name, kind, repeated, field.default is not MISSING))
    return found


@dataclass(frozen=True)
class Transformation(ABC):
    """One legal rewrite of a program, as a frozen dataclass whose fields give its JSON.

    A field is a `LoopName`, an `ArrayName`, a `KernelName`, an int, a bool, a str, or a tuple of one.
    """

    registry: ClassVar[dict[str, type[Transformation]]] = {}
    # Only a step that sets this may add, remove or move the copies to and from a device.
    places_transfers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        holder = Transformation.registry.get(cls.__name__)
        if not holder or not holder.is_built_in():
            Transformation.registry[cls.__name__] = cls
        if not cls.is_built_in() or Transformation.registry[cls.__name__] is not cls:
            Transformation.registry[f"{cls.__module__}.{cls.__name__}"] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("autotune.")

    @classmethod
    def stored_name(cls) -> str:
        """The name in JSON. It includes the module if another class has the plain name."""
        holder = Transformation.registry[cls.__name__]
        is_ours = holder.__module__ == cls.__module__
        return cls.__name__ if is_ours else f"{cls.__module__}.{cls.__name__}"

    @abstractmethod
    def apply(self, program: Program) -> Program:
        """The rewritten program. Raises `IllegalScheduleError` with the reason if there is none."""

    def roles(self, before: Program, after: Program) -> Iterable[NewElement]:
        """A `NewElement` for each new loop that rules may ask for by role. Overriding is optional."""
        return ()

    def made(self, before: Program, after: Program) -> Made:
        """Every loop that `apply` added. Any that `roles` omits is `new`, of the step's first loop."""
        elements = tuple(self.roles(before, after))
        known = {*loop_names(before), *(element.name for element in elements)}
        new = [name for name in loop_names(after) if name not in known]
        first = self.to_dict()["subgraph"].get("0", {}).get("element_id", "") if new else ""
        return Made((*elements, *(NewElement(name, Role.OTHER, first) for name in new)))

    def __str__(self) -> str:
        parts = []
        for field in _fields(type(self)):
            value = getattr(self, field.name)
            text = " ".join(map(str, value)) if field.repeated else str(value)
            parts.append(text if field.type in _ELEMENT_TYPES else f"{field.name}={text}")
        return f"{self.stored_name()}({', '.join(parts)})"

    def renamed(self, rename: Callable[[str], str]) -> Self:
        changes: dict[str, Any] = {}
        for field in _fields(type(self)):
            if field.type in _ELEMENT_TYPES:
                value = getattr(self, field.name)
                changes[field.name] = tuple(map(rename, value)) if field.repeated else rename(value)
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        parameters: dict[str, Any] = {}
        subgraph: dict[str, Any] = {}
        for field in _fields(type(self)):
            value = getattr(self, field.name)
            if field.type not in _ELEMENT_TYPES:
                parameters[field.name] = list(value) if field.repeated else value
                continue
            for name in value if field.repeated else [value]:
                subgraph[str(len(subgraph))] = {
                    "element_id": name,
                    "type": _ELEMENT_TYPES[field.type],
                }
        kind = self.stored_name()
        return {"transformation_type": kind, "parameters": parameters, "subgraph": subgraph}

    @staticmethod
    def from_dict(step: object) -> Transformation:
        step = expect(step, dict, "a step")
        for key in sorted(step.keys() - set(_STEP_KEYS)):
            raise UsageError(unknown("key of a step", key, _STEP_KEYS))
        kind = expect(step.get("transformation_type"), str, "`transformation_type`")
        if kind not in Transformation.registry:
            raise UnknownTransformationError(
                f"{unknown('transformation', kind, Transformation.registry)}. If the class is your "
                "own, import the module that defines it first"
            )
        subgraph = expect(step.get("subgraph", {}), dict, f"the `subgraph` of {kind}")
        parameters = expect(step.get("parameters", {}), dict, f"the `parameters` of {kind}")
        # A user's step may have been stored under its plain name, before one of ours took that name.
        holder, errors = Transformation.registry[kind], []
        for cls in [holder, *(c for c in Transformation.registry.values() if c.__name__ == kind)]:
            try:
                return cls(**_read_elements(cls, subgraph), **_read_parameters(cls, parameters))
            except UsageError as error:
                errors.append(error)
        raise errors[0]


_STEP_KEYS = ("transformation_type", "parameters", "subgraph")
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "an integer",
    bool: "true or false",
}


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        found = "missing" if value is None else f"`{value!r:.60}`"
        raise UsageError(f"{what} must be {_JSON_NAMES[kind]}, and is {found}")
    return value


def _read_elements(cls: type[Transformation], subgraph: dict[str, Any]) -> dict[str, Any]:
    names = []
    for position in range(len(subgraph)):
        what = f"element {position} of {cls.__name__}"
        entry = expect(subgraph.get(str(position)), dict, what)
        names.append(expect(entry.get("element_id"), str, f"the `element_id` of {what}"))
    wanted = [field for field in _fields(cls) if field.type in _ELEMENT_TYPES]
    spare = len(names) - len(wanted)
    may_be_empty = any(field.repeated and field.optional for field in wanted)
    if spare < -may_be_empty or (spare and not any(field.repeated for field in wanted)):
        listed = ", ".join(field.name for field in wanted) or "nothing"
        raise UsageError(
            f"the subgraph of {cls.__name__} names {listed}, not {len(names)} elements"
        )
    return {
        field.name: tuple(names.pop(0) for _ in range(spare + 1))
        if field.repeated
        else names.pop(0)
        for field in wanted
    }


def _read_parameters(cls: type[Transformation], given: dict[str, Any]) -> dict[str, Any]:
    wanted = {field.name: field for field in _fields(cls) if field.type not in _ELEMENT_TYPES}
    for name in sorted(given.keys() - wanted.keys()):
        raise UsageError(unknown(f"parameter of {cls.__name__}", name, wanted))
    values: dict[str, Any] = {}
    for name, field in wanted.items():
        if name in given or not field.optional:
            what = f"`{name}` of {cls.__name__}"
            items = expect(given.get(name), list, what) if field.repeated else [given.get(name)]
            checked = tuple(expect(item, field.type, what) for item in items)
            values[name] = checked if field.repeated else checked[0]
    return values
