"""Extending the front ends: a program built without a syntax tree, and new NumPy functions."""

import sys

import numpy as np
import pytest

import autotune
from autotune.frontends.core import arrays
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.results import finish
from autotune.frontends.core.table import FUNCTIONS, import_modules
from autotune.frontends.core.values import Scalar
from autotune.frontends.python import definitions
from autotune.ir.expr import Site
from autotune.kernels.arguments import Arguments
from autotune.kernels.source import Call
from autotune.kernels.variants import compile_schedule, run
from tests.support import agrees, assert_same, random


def test_a_program_needs_no_syntax_tree():
    A, B = random(5, 7), random(7, 3) - 1
    arguments = Arguments({"A": A, "B": B})
    builder = Builder(Site("graph", 1, "layer"), arguments.sizes, strict_fp=False)
    inputs = Inputs(builder)
    left, right = (inputs.argument(name, given) for name, given in arguments.types.items())
    product = FUNCTIONS[np.matmul](builder, left, right)
    positive = FUNCTIONS[np.maximum](builder, product, Scalar.of(0))
    total = FUNCTIONS[np.sum](builder, positive)
    call = Call(finish(inputs, "layer", (positive, total)), arguments)

    executable = compile_schedule(call.program, autotune.Schedule(), call.target("cpu"))
    expected = np.maximum(A @ B, 0)
    assert_same(run(executable, call), (expected, expected.sum()))


DEFINITION = """
import numpy as np
from autotune.frontends.python.definitions import defines

@defines(np.ptp)
def _ptp(a):
    return np.max(a) - np.min(a)
"""
HANDLER = """
import numpy as np
from autotune.frontends.core.table import FUNCTIONS, handles

@handles(np.ptp)
def _ptp(builder, a):
    ends = [FUNCTIONS[end](builder, a) for end in (np.max, np.min)]
    return FUNCTIONS[np.subtract](builder, *ends)
"""


@pytest.mark.parametrize(
    ("package", "source"),
    [(definitions, DEFINITION), (arrays, HANDLER)],
    ids=["definition", "handler"],
)
def test_one_new_file_adds_a_numpy_function(package, source, tmp_path, monkeypatch, request):
    def spread(x):
        return np.ptp(x)

    (tmp_path / "added.py").write_text(source)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    for table in (FUNCTIONS, definitions.DEFINITIONS):
        monkeypatch.setitem(table, np.ptp, None)
    request.addfinalizer(lambda: sys.modules.pop(f"{package.__name__}.added", None))
    import_modules(package.__name__)

    agrees(spread, random(7))
    with pytest.raises(autotune.AutotuneError, match=r"test_core.py:\d+: `np.ptp\(x\)`.*empty"):
        autotune.kernel(spread)(random(0))
