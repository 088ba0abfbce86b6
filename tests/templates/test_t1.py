"""Problems in the T1 format."""

import copy
import json
import random

import numpy as np
import pytest

import autotune
from autotune.ir.errors import UsageError
from autotune.kernels.loading import load_kernel
from autotune.kernels.templates.expressions import Expression

SOURCE = """
#ifndef kernel_tuner
#define width 1
#endif
__constant__ float taps[8];
__global__ void filter(float *out, const float *in, const float *unused, int n) {
  const int i = blockIdx.x * block * tile + threadIdx.x * tile;
  for (int t = 0; t < tile && i + t < n; t++)
    for (int k = 0; k < width; k++) out[i + t] += in[i + t + k] * taps[k];
}
"""
VECTOR = {"Type": "float", "MemoryType": "Vector"}
PROBLEM = {
    "ConfigurationSpace": {
        "TuningParameters": [
            {"Name": "block", "Type": "int", "Values": "[2**i for i in range(4, 7)]", "Default": 32},
            {"Name": "tile", "Type": "int", "Values": "[1] + list(range(2, 4))", "Default": [3]},
            {"Name": "width", "Type": "int", "Values": "[3]"},
        ],
        "Conditions": [{"Expression": "32 <= block * tile <= 96", "Parameters": ["block"]}],
    },
    "KernelSpecification": {
        "Language": "CUDA",
        "KernelName": "filter",
        "KernelFile": "filter.cu",
        "CompilerOptions": ["-std=c++11"],
        "LocalSize": {"X": "block"},
        "GlobalSize": {"X": "1"},
        "GridDivX": ["block", "tile"],
        "ProblemSize": [200],
        "Arguments": [
            {**VECTOR, "Name": "out", "Size": "ProblemSize[0]", "FillType": "Constant", "FillValue": 0},
            {**VECTOR, "Name": "in", "Size": "ProblemSize[0] + max(width) - 1", "FillType": "Generator", "DataSource": "i"},
            {**VECTOR, "Name": "taps", "Size": 3, "FillType": "Constant", "FillValue": 2, "MemType": "Constant"},
            {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": 200},
        ],
        "ReferenceArguments": [{"TargetName": "out", "FillType": "Generator", "DataSource": "6 * i + 6"}],
    },
}  # fmt: skip


@pytest.fixture
def problem(write):
    write("filter.cu", SOURCE)

    def written(*path, value=None, encoding="utf-8"):
        inner = document = copy.deepcopy(PROBLEM)
        for key in path[:-1]:
            inner = inner[key]
        if path:
            inner[path[-1]] = value
        return write("problem.json", json.dumps(document, indent=1), encoding)

    return written


def test_a_problem_is_tuned_and_compiles_for_a_card(problem):
    made, args = autotune.read_t1(problem())
    result = autotune.tune(made, args, emulate=True, trials=3, seed=0)
    assert result.trials["knobs"][0] == {"block": 32, "tile": 3}
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert autotune.build(made, args, arch="sm_90").resources.registers
    assert len(autotune.sample(made, args, count=20)) == 6


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_line_and_other_ways_to_give_the_grid(problem, encoding):
    specification = {**PROBLEM["KernelSpecification"], "GridDivX": [], "GlobalSizeType": "OpenCL"}
    specification["GlobalSize"] = {"X": "ceil(200 / tile)"}
    made, args = load_kernel(
        str(problem("KernelSpecification", value=specification, encoding=encoding)), (), None
    )
    autotune.build(made, args, emulate=True)(*args)
    assert np.array_equal(args[0], 6 * np.arange(1, 201))


KNOB, CONDITION = (("ConfigurationSpace", key, 0) for key in ("TuningParameters", "Conditions"))
ARGUMENT = "KernelSpecification", "Arguments", 0


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("ConfigurationSpace",), None, "`ConfigurationSpace` must be an object, and is missing"),
        ((*KNOB, "Values"), "[1, 2", "`Values` of `block`.* no expression"),
        ((*KNOB, "Values"), "['a']", "a list of int values"),
        ((*KNOB, "Values"), "range(10**9)", "over 100000 items"),
        ((*KNOB, "Values"), "[9**9**9]", "too large"),
        ((*KNOB, "Values"), "[0] * 10**9", "not both numbers"),
        ((*KNOB, "Values"), "[1 for a in range(9999) for b in range(9999)]", "too many steps"),
        ((*KNOB, "Name"), "tile", "given twice"),
        ((*CONDITION, "Expression"), "__import__('os').getpid()", "unknown function"),
        ((*CONDITION, "Expression"), "block.__class__", "may not hold Python's Attribute"),
        ((*CONDITION, "Expression"), "(lambda: 1)", "may not hold"),
        ((*CONDITION, "Expression"), "blok > 1", "condition 1.*did you mean `block`"),
        ((*CONDITION, "Expression"), "block > 1 && tile > 1", "write && as `and`"),
        (("KernelSpecification", "Language"), "OpenCL", "unknown `Language` `OpenCL`"),
        (("KernelSpecification", "KernelFile"), "gone.cu", "gone.cu, is not there"),
        (("KernelSpecification", "CompilerOptions"), ["-fplugin=x.so"], "not taken from a file"),
        (("KernelSpecification", "Arguments"), [], "unknown `TargetName`"),
        ((*ARGUMENT, "Size"), "-1", "`Size` of the argument `out` must give a whole number"),
        ((*ARGUMENT, "Size"), 10**15, "choose smaller sizes"),
        ((*ARGUMENT, "FillType"), "Script", "unknown `FillType` `Script`"),
        ((*ARGUMENT, "Type"), "flaot", "did you mean `float`"),
    ],
)  # fmt: skip
def test_a_malformed_file_names_its_cause(problem, path, value, message):
    with pytest.raises(UsageError, match=f"problem.json as a T1 problem: .*{message}"):
        autotune.read_t1(problem(*path, value=value))


def paths(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [(key, *rest) for key in keys for rest in [(), *paths(value[key])]]


def test_no_value_anywhere_gives_a_raw_exception(problem, write):
    draw, refused = random.Random(0), 0
    for path in paths(PROBLEM):
        for value in draw.sample([None, -1, 1e400, "", "0", "\0", [], [[]], {}, True, "[]"], 4):
            try:
                autotune.sample(*autotune.read_t1(problem(*path, value=value)), count=1)
            except UsageError:
                refused += 1
    assert refused > 100
    for text in ("", "{", "[]", '{"results": []}'):
        with pytest.raises(UsageError, match="as a T1 problem"):
            autotune.read_t1(write("other.json", text))


@pytest.mark.parametrize(
    "text",
    [
        "a % 4 == 0 or not b", "-a // 5 + 2 ** b / 3", "1 < b < a != 7", "a if b in (1, 3) else 0",
        "max([a, b]) << 2 | 1", "[x * y for x in range(b) for y in [a, 1] if x]", "0 and 1 / 0",
    ],
)  # fmt: skip
def test_expressions_mean_what_they_do_in_python(text):
    names = {"a": 12, "b": 3}
    assert Expression(text, names, "here")(names) == eval(text, dict(names))
