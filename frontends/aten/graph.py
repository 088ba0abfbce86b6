"""A graph of operators as plain data, which can be compared, and sent to a worker without PyTorch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from autotune.ir.immutable import node


@node
class Ref:
    """A value of the graph. The inputs are numbered first, and then each result in turn."""

    number: int


@node
class Literal:
    """A number, compared by its text, since 1 == 1.0 and 0.0 == -0.0."""

    value: Any
    text: str


class Operation(NamedTuple):
    """A call such as `add.Tensor`, with every argument in the order of the operator's schema.

    `dtypes` are those of its results, and empty for a later one that nothing reads. A comparison
    converts its operands to `common_dtype`.
    """

    operator: str
    arguments: tuple[Any, ...]
    dtypes: tuple[str, ...]
    common_dtype: str = ""


class Output(NamedTuple):
    """The value is returned with its axes in this `order`, which is how it is to lie in memory."""

    value: Ref
    order: tuple[int, ...]


@node
class Graph:
    """Each of the `inputs` is a shape, with None where the extent may vary. A number has no axes."""

    name: str
    inputs: tuple[tuple[int | None, ...], ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Output, ...]

    @property
    def parameters(self) -> list[str]:
        return [f"x{n}" for n in range(len(self.inputs))]


def short_name(operator: str) -> str:
    """Such as `batch_norm` for `_native_batch_norm_legit.no_stats`."""
    return re.sub(
        r"^_*(native_|scaled_dot_product_flash_)?|(\.|_legit|_with_indices$|_for_cpu).*",
        "",
        operator,
    )


def refs_in(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, tuple):
        for item in argument:
            yield from refs_in(item)
