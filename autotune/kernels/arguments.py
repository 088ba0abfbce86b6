"""The arguments of one call: their types and sizes, and the memory that compiled code may use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import combinations
from types import MethodType
from typing import Any

import numpy as np

from autotune.frontends.core.signature import (
    ArgumentType,
    ArrayType,
    Bound,
    Fixed,
    GeneratorType,
    Member,
    ObjectType,
    SameAs,
    ScalarType,
    SequenceType,
    StridedType,
    TupleType,
    extent_name,
    is_generator,
    item_name,
    pitch_name,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, COMPLEX_PARTS
from autotune.ir.errors import UsageError
from autotune.ir.limits import WIDEST_BYTES
from autotune.ir.linear import SIZE_LIMIT
from autotune.kernels.layouts import Layout, layout_of, whole_copy, with_room
from autotune.kernels.objects import (
    attribute_of,
    is_constant,
    is_list,
    is_object,
    list_type,
    parts_of,
    restore,
    state_of,
    table_type,
)
from autotune.targets.gpu.arrays import DeviceArray, Place, on_host
from autotune.targets.gpu.libraries import library_of
from autotune.targets.host_arrays import host_view, is_foreign
from autotune.targets.tensors import is_tensor, note_written


class Arguments:
    """`arrays` holds every argument that has memory, scalars as arrays of rank 0.

    `places` lists where the device arrays are, in argument order. The call runs in the first place.
    """

    def __init__(self, given: Mapping[str, Any], twins: bool = True, layouts: bool = False) -> None:
        """With `twins`, an array passed as two arguments becomes one array in the program.

        With `layouts`, the program reads other libraries' strided arrays where they lie. NumPy's and
        CuPy's are copied, so that one program and its records serve all of their layouts.
        """
        self.twins, self._takes_layouts = twins, layouts
        self.layouts: dict[str, Layout] = {}
        self.arrays: dict[str, Any] = {}
        self.sizes: dict[str, int] = {}
        self.originals: dict[str, Any] = {}
        self.places: list[Place] = []
        # The lists, objects and generators among the arguments, and the members that were fetched.
        self.objects: dict[str, Any] = {}
        self._members: dict[Member, ArgumentType] = {}
        self.types = {name: self.take(name, value) for name, value in given.items()}

    def __getstate__(self) -> dict[str, Any]:
        """A copy is only measured, perhaps on a node that lacks the library of the user's arrays."""
        plain = {name: self.arrays[name] for name, x in self.originals.items() if is_foreign(x)}
        return vars(self) | {"originals": self.originals | plain}

    @property
    def place(self) -> Place | None:
        return self.places[0] if self.places else None

    @property
    def foreign_model(self) -> Any:
        """The first array, if it is another library's and all are on the host. New ones are like it."""
        arrays = (value for name, value in self.originals.items() if name not in self.objects)
        return first if not self.place and is_foreign(first := next(arrays, None)) else None

    def scalars(self) -> dict[str, Any]:
        return {n: a[()] for n, a in self.arrays.items() if n not in self.originals and not a.ndim}

    def take(self, name: str, value: Any) -> ArgumentType:
        if isinstance(value, np.generic | bool | int | float | complex) and not isinstance(
            value, str | np.void
        ):
            return self._scalar(name, value)
        if type(value) is tuple:
            return TupleType(self._items(name, value))
        is_table = isinstance(value, np.ndarray | np.void) and value.dtype.names
        is_array = not is_table and is_array_like(value)
        if not is_array and is_constant(value):
            return Fixed(value)
        known = self.originals if is_array else self.objects
        if self.twins and (twin := next((n for n, other in known.items() if other is value), None)):
            return SameAs(twin)
        if is_array:
            return self._with_layout(name, self.add_array(name, value))
        self.objects[name] = value
        if is_table:
            return table_type(name, value, self.add_array)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return SequenceType(type(value), self._items(name, value))
        if is_list(value):
            return list_type(name, value, self.add_array) or SequenceType(
                list, self._items(name, value)
            )
        if is_generator(value):
            return GeneratorType(type(value), self.add_array(name, state_of(value)))
        if is_object(value):
            return ObjectType(type(value), tuple(value) if isinstance(value, dict) else ())
        raise UsageError(
            f"argument `{name}` is a {type(value).__name__}: pass a NumPy array (np.asarray), "
            "a tensor or device array, a number, or a tuple, list, dict or object of these"
        )

    def _items(self, name: str, items: Iterable[Any]) -> tuple[ArgumentType, ...]:
        return tuple(self.take(item_name(name, n), item) for n, item in enumerate(items))

    def member(self, member: Member) -> ArgumentType:
        """Take an attribute of an object, or an item of a dict, as one more argument."""
        if member not in self._members:
            owner = self.objects[member.owner]
            try:
                value = owner[member.key] if member.is_item else attribute_of(owner, member.key)
            except AttributeError:
                return Bound(None, is_method=False)
            if member.is_appended_to:
                self.objects[member.name] = value
                return Fixed(type(value))
            is_method = isinstance(value, MethodType) and value.__self__ is owner
            self._members[member] = (
                Bound(value.__func__, True) if is_method else self.take(member.name, value)
            )
        return self._members[member]

    def check_copies(self, written: Collection[str], stores: bool, outside: Iterable[Any]) -> None:
        """Raise if the kernel changes something that it also reaches by a way that cannot see that.

        `stores` says whether it sets members, and `outside` has the globals that it reads.
        """
        copies = {name: value for name, value in self.objects.items() if name in self.arrays}
        if (
            not stores
            and copies.keys().isdisjoint(written)
            and not (copies and self.originals.keys() & written)
        ):
            return
        owners = {id(value): name for name, value in self.objects.items() if name not in copies}
        arrays = [(name, self.originals[name]) for name in self.originals.keys() & written]
        for name, value in copies.items():
            for part in parts_of(value):
                other = owners.get(id(part))
                if isinstance(part, np.ndarray):
                    other = next(
                        (n for n, array in arrays if n != name and _overlap(part, array)), None
                    )
                if other and (stores or name in written or other in written):
                    raise UsageError(
                        f"`{name}` and `{other}` hold one and the same list, array or generator, and "
                        "the kernel changes it: pass a copy"
                    )
                owners[id(part)] = name
        for value in outside:
            if (other := owners.get(id(value))) and (stores or other in written):
                raise UsageError(
                    f"the kernel changes `{other}`, and also reads it as a global: pass a copy"
                )

    def write_back(self, written: Collection[str]) -> None:
        """Lists and generators were given as arrays, and tensors count their changes."""
        for name in self.objects.keys() & self.arrays.keys() & set(written):
            restore(self.objects[name], self.originals[name])
        for name, value in self.originals.items():
            if name in written and is_tensor(value):
                note_written(value)

    def _scalar(self, name: str, value: Any) -> ScalarType:
        weak = not isinstance(value, np.generic)
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise UsageError(f"argument `{name}` does not fit in 64 bits: pass it as a float")
        array = np.array(value)
        dtype = _dtype_of(name, array)
        if array.dtype.kind in "iu" and abs(int(value)) < SIZE_LIMIT:
            self.sizes[name] = int(value)
            return ScalarType(dtype, weak, symbolic=True)
        self.arrays[name] = _as_real(array)
        return ScalarType(dtype, weak)

    def add_array(self, name: str, value: Any) -> ArrayType:
        library = library_of(value)
        if not library and not is_foreign(value) and type(value) not in (np.ndarray, np.memmap):
            raise UsageError(
                f"argument `{name}` is a {type(value).__name__}, whose elements may behave "
                "differently: pass np.asarray of it"
            )
        array = self._placed(name, library.view(value)) if library else value
        array = host_view(value) if is_foreign(value) else array
        self.originals[name], self.arrays[name] = value, _as_real(array)
        self.sizes.update({extent_name(name, axis): n for axis, n in enumerate(array.shape)})
        return ArrayType(
            _dtype_of(name, array), array.ndim, bool(library), bool(array.flags.c_contiguous)
        )

    def _with_layout(self, name: str, given: ArrayType) -> ArrayType | StridedType:
        value, array = self.originals[name], self.arrays[name]
        library = library_of(value)
        is_other = is_tensor(value) or is_foreign(value) or (library and library.is_foreign)
        is_wanted = self._takes_layouts and is_other and given.dtype not in COMPLEX_PARTS
        if not is_wanted or not (layout := layout_of(array)):
            return given
        self.layouts[name] = layout
        self.sizes.update({pitch_name(name, n): pitch for n, pitch in enumerate(layout.extents)})
        return StridedType(given, layout.axes, layout.gaps)

    def on_host(self, name: str) -> Any:
        """A contiguous NumPy array that holds what the program sees of an argument."""
        array = self.arrays[name]
        if layout := self.layouts.get(name):
            return whole_copy(array, layout)
        return np.asarray(on_host(array), array.dtype.name, "C")

    def _placed(self, name: str, array: DeviceArray) -> DeviceArray:
        if self.place and str(array.place) != str(self.place):
            raise UsageError(
                f"argument `{name}` is on {array.place}, and an earlier one on {self.place}: "
                "put them on one device"
            )
        if array.place not in self.places:
            self.places.append(array.place)
        return array

    def check_access(self, written: Collection[str]) -> None:
        """Raise if an array that the kernel writes is read-only or aliased."""
        for name in self.originals.keys() & written:
            array = self.arrays[name]
            if not array.flags.writeable:
                raise UsageError(f"the kernel writes to `{name}`, which is read-only: pass a copy")
            if _overlaps_itself(array):
                raise UsageError(
                    f"the kernel writes to `{name}`, whose elements overlap each other"
                )
        for first, second in combinations(self.originals, 2):
            if (first in written or second in written) and _overlap(
                self.arrays[first], self.arrays[second]
            ):
                raise UsageError(
                    f"`{first}` and `{second}` overlap, and the kernel writes to one of them: "
                    "pass a copy" + ", or the very same array for both" * self.twins
                )

    def alignment(self, name: str, is_written: bool) -> int:
        """What an array's address must be a multiple of.

        Weights that are mapped from a file may lie anywhere, and our CPU code can read them there.
        """
        if isinstance(array := self.arrays[name], DeviceArray):
            return WIDEST_BYTES
        is_free = self._takes_layouts and not is_written and is_foreign(self.originals.get(name))
        return 1 if is_free else int(array.itemsize)

    def _usable(self, name: str, is_written: bool, is_transferred: bool) -> Any:
        """The array if compiled code can use it where it lies, and else a copy."""
        array, layout, unit = (
            self.arrays[name],
            self.layouts.get(name),
            self.alignment(name, is_written),
        )
        on_device = isinstance(array, DeviceArray)
        is_aligned = array.address % unit == 0 if on_device else array.flags.aligned or unit == 1
        if layout:
            # A transfer moves whole rows, gaps included.
            is_usable = is_aligned and not (is_transferred and any(layout.gaps))
            return array if is_usable else with_room(array, layout)
        if is_aligned and array.flags.c_contiguous and array.dtype.isnative:
            return array
        return (
            self.place.packed(array)
            if self.place and on_device
            else np.array(array, array.dtype.name, order="C")
        )

    @contextmanager
    def contiguous(
        self, written: Collection[str], transferred: Collection[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Yield arrays that compiled code can use, copying if needed. Changes are written back."""
        place = self.place
        for other in self.places[1:]:
            if place and other.stream != place.stream:
                other.wait()
        try:
            staged = {
                name: self._usable(name, name in written, name in transferred)
                for name in self.arrays
            }
            yield staged
            for name, array in self.arrays.items():
                if name in written and staged[name] is not array:
                    if place and isinstance(array, DeviceArray):
                        place.copy(array, staged[name])
                    else:
                        array[...] = staged[name]
            self.write_back(written)
        finally:
            # Wait if an array's library may next use or free the array in a different stream.
            if place and any(p.library.is_foreign or p.stream != place.stream for p in self.places):
                place.wait()


def is_array_like(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_foreign(value) or bool(library_of(value))


def _dtype_of(name: str, array: Any) -> str:
    if array.dtype.name not in ARGUMENT_DTYPES:
        raise UsageError(
            f"argument `{name}` has dtype {array.dtype}: use one of {', '.join(ARGUMENT_DTYPES)}"
        )
    return str(array.dtype.name)


def _as_real(array: Any) -> Any:
    """Compiled code sees a complex array as floats, with a last axis of 2."""
    if array.dtype.kind != "c":
        return array
    if isinstance(array, DeviceArray):
        return array.as_real()
    return array[..., None].view(array.real.dtype)


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) != isinstance(second, np.ndarray):
        return False
    # Compare addresses, since views of the same device memory need not share an owner object.
    if isinstance(first, DeviceArray):
        first, second = first.outline(), second.outline()
    try:
        return bool(np.shares_memory(first, second, max_work=10**5))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Any) -> bool:
    if array.flags.c_contiguous or not array.size:
        return False
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
