"""Random numbers come from the very generator that the function would use, in the same order."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.frontends.core.arithmetic import rounded_product
from autotune.frontends.core.arrays.assignment import assign
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import converted
from autotune.frontends.core.libraries.calls import call_library, global_stream, new_stream
from autotune.frontends.core.signature import is_generator, is_global_generator
from autotune.frontends.core.values import NONE, Array, RandomStream, Scalar, Value
from autotune.ir.expr import const, op
from autotune.ir.libraries import METHOD

_SYNONYMS = {"rand": "random", "random_sample": "random", "randn": "standard_normal"}
_OF_PYTHON = (
    "random",
    "uniform",
    "randint",
    "randrange",
    "gauss",
    "normalvariate",
    "expovariate",
    "seed",
)


def call_if_random(
    builder: Builder, function: Any, args: Sequence[Value], named: dict[str, Value]
) -> Value | None:
    """Lift a call of a function of `numpy.random` or `random`. None for any other."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is random.random.__self__ and name in _OF_PYTHON:  # type: ignore[attr-defined]
        return draw(builder, global_stream(builder, "random", random.Random), name, args, named)
    if not is_generator(owner) and not str(getattr(function, "__module__", "")).startswith(
        "numpy.random"
    ):
        return None
    if name in ("default_rng", "RandomState"):
        seed = (*args, *named.values(), NONE)[0]
        if isinstance(seed, RandomStream) and name == "default_rng":
            return seed
        kind = np.random.RandomState if name == "RandomState" else np.random.Generator
        return new_stream(builder, kind, name, seed)
    is_global = is_global_generator(owner) or vars(np.random).get(name) is function
    if not is_global or not hasattr(np.random.RandomState, name):
        return None
    return draw(
        builder, global_stream(builder, "numpy.random", np.random.RandomState), name, args, named
    )


def draw(
    builder: Builder,
    stream: RandomStream,
    name: str,
    args: Sequence[Value],
    named: dict[str, Value],
) -> Value:
    def call(method: str, *given: Value, **keywords: Value) -> Value:
        return call_library(builder, METHOD, method, [stream, *given], keywords)

    numbers = [arg for arg in args if isinstance(arg, Scalar)]
    if name == "shuffle" and args and isinstance(args[0], Array) and not named:
        assign(builder, args[0], call("permutation", *args))
        return NONE
    if name == "shuffle":
        raise builder.refuse("only an array can be shuffled here", "Use `permutation`")
    if (
        name not in ("uniform", "normal")
        or named
        or len(numbers) != len(args)
        or len(args) not in (0, 2)
    ):
        return call(name if args else _SYNONYMS.get(name, name), *args, **named)
    # Compiled code makes the two plainest draws without Python, so these are put together from them.
    first, second = (
        builder.snapshot("end", converted(builder, n, "float64")[0])
        for n in numbers or map(Scalar.of, (0, 1))
    )
    scale = second if name == "normal" else op("sub", second, first)
    if name == "normal" or stream.kind is np.random.Generator:
        builder.require(
            op("not", op("lt", scale, const(0, "float64"))), f"`{name}` gets a negative scale"
        )
    if name == "uniform":
        builder.require(
            op("lt", op("abs", scale), const(np.inf, "float64")), "the range is not finite"
        )
    drawn = call("standard_normal" if name == "normal" else "random")
    assert isinstance(drawn, Scalar)
    return Scalar.typed(op("add", first, rounded_product(scale, drawn.expr)), weak=True)
