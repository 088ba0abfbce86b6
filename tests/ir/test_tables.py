"""The tables of operators and dtypes."""

import itertools
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.frontends.c.arithmetic import MATH
from autotune.frontends.core.arithmetic import UFUNCS
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Const, Op, cast, const
from autotune.ir.nodes import Assign, Container, Program
from autotune.ir.operators import OPERATORS
from autotune.ir.simplify import simplify
from autotune.ir.verifier import verify
from autotune.targets.artifact import generate
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import find_target
from tests.support import program_of


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_folding_agrees_with_the_generated_code(dtype):
    numbers = [const(n, dtype) for n in (-128, -3, 0, 1, 70)]
    given = Container("given", dtype, (Const(len(numbers)),))
    stores, expected = [], []
    for name, row in OPERATORS.items():
        result = "bool" if row.gives_bool else dtype
        for picks in itertools.product(range(len(numbers)), repeat=row.arity) if row.fold else ():
            operation = Op(name, tuple(given.at(Const(n)) for n in picks), result)
            expected.append(
                simplify(replace(operation, args=tuple(numbers[n] for n in picks))).value
            )
            stores.append(cast(operation, dtype))
    out = Container("out", dtype, (Const(len(stores)),))
    body = tuple(Assign(out.at(Const(n)), value) for n, value in enumerate(stores))
    artifact = generate(Program("all", (given, out), (), body), find_target("cpu"))
    arrays = {
        "given": np.array([n.value for n in numbers], dtype),
        "out": np.zeros(len(body), dtype),
    }
    Executable(compile_artifact(artifact)).run(arrays, {}, None)
    assert arrays["out"].tolist() == expected


def test_every_ufunc_lifts_to_operators_of_the_table():
    def unary(ufunc, x):
        return ufunc(x)

    def binary(ufunc, x):
        return ufunc(x, x)

    verified = 0
    for name, dtype in itertools.product(
        sorted(UFUNCS), ["bool", "int8", "uint64", "float32", "complex64"]
    ):
        ufunc = getattr(np, name)
        with suppress(UnsupportedError):
            verify(program_of(unary if ufunc.nin == 1 else binary, (ufunc, np.ones((), dtype)[()])))
            verified += 1
    assert verified > 2 * len(UFUNCS)


@pytest.mark.parametrize("strict", [False, True])
def test_every_function_of_math_h_lifts_to_operators_of_the_table(strict, tmp_path):
    calls = [
        f"{name}{f}({', '.join(['x'] * count)})" for name, count in MATH.items() for f in ("", "f")
    ]
    (tmp_path / "all.c").write_text(
        f"#include <math.h>\ndouble f(double x) {{ return {' + '.join(calls)}; }}"
    )
    verify(program_of(autotune.load_c(tmp_path / "all.c", strict_fp=strict), (0.5,)))
