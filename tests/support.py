"""Run a kernel beside its undecorated function."""

import copy
import importlib.util
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest

import autotune
from autotune.ir.dtypes import FLOATS, HALVES, epsilon
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.printer import show
from autotune.kernels.api import prepare
from autotune.targets.emulator.arrays import driver_counts
from autotune.transformations import Normalization, Schedule


def random(*shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).name in FLOATS:
        return rng.random(shape).astype(dtype) + 0.5
    return rng.integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        assert (type(found), len(found)) == (type(expected), len(expected))
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, np.random.Generator | np.random.RandomState):
        assert found.random() == expected.random()
    elif isinstance(expected, np.ndarray | np.void) and expected.dtype.names:
        assert_same(*([a[name] for name in expected.dtype.names] for a in (found, expected)))
    elif isinstance(expected, np.ndarray | np.generic | float | int | complex):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.name in HALVES:
            tolerance = 4 * epsilon(expected.dtype.name)
            found, expected = found.astype(float), expected.astype(float)
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        elif expected.dtype.kind in "fc":
            tolerance = 500 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(found, expected)
    elif hasattr(expected, "__dict__") and type(expected).__module__ != "builtins":
        assert type(found) is type(expected)
        assert_same(*(sorted(vars(thing).items()) for thing in (found, expected)))
    else:
        assert found == expected


def assert_agrees(compiled, function, args):
    """Both the results and the arguments afterwards."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = getattr(function, "python_function", function)(*theirs)
    assert_same(compiled(*ours), expected)
    assert_same(ours, theirs)


def fetched(value):
    """Device arrays as NumPy's."""
    if isinstance(value, tuple):
        return tuple(map(fetched, value))
    return value.get() if hasattr(value, "get") else value


def assert_agrees_on(gpu, compiled, function, args):
    """With the arrays on the device, where the returned ones must be too."""
    ours, theirs = gpu.arrays(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = getattr(function, "python_function", function)(*theirs)
    found = compiled(*ours)
    for item in found if isinstance(found, tuple) else [found]:
        assert not isinstance(item, np.ndarray)
    assert_same(fetched(found), expected)
    assert_same(fetched(ours), theirs)


@contextmanager
def driver_calls():
    """What the emulator's driver is asked for meanwhile."""
    before, counts = driver_counts(), {}
    yield counts
    counts.update({name: count - before[name] for name, count in driver_counts().items()})


def agrees(function, *args):
    assert_agrees(autotune.kernel(function, target="cpu"), function, args)


def scheduled(function, args, *steps, target="cpu"):
    """Build with these steps after normalisation, and compare with Python."""
    schedule = Schedule.from_json(Schedule((Normalization(), *steps)).to_json())
    built = autotune.build(
        function, args, target=target, schedule=schedule, emulate=target != "cpu"
    )
    assert_agrees(built, function, args)
    return built


def refused(function, args, *steps, reason, target="cpu"):
    schedule = Schedule((Normalization(), *steps))
    with pytest.raises(IllegalScheduleError, match=reason):
        autotune.build(function, args, target=target, schedule=schedule, emulate=target != "cpu")


def program_of(function, args, *steps):
    program = prepare(function, args)[1].program
    for step in steps:
        program = step.apply(program)
    return program


def text_of(function, args, *steps):
    """The body of the printed program."""
    return textwrap.dedent(show(program_of(function, args, *steps)).partition("\n")[2]) + "\n"


def module_from(path, source):
    path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def copies(built):
    return sorted((transfer.array, transfer.direction) for transfer in built.transfers)


def kernel_from(folder, body, arity):
    """A function of `a`, `b` and so on, with this body."""
    text = f"import numpy as np\ndef f({', '.join('abcdef'[:arity])}):\n{textwrap.indent(body, '    ')}\n"
    return module_from(folder / "made.py", text).f


def python(folder, script, **environment):
    """Run a script in a new process, and return how it ended."""
    (folder / "script.py").write_text(textwrap.dedent(script))
    given = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=given, capture_output=True, text=True
    )


def output_of(folder, script, **environment):
    done = python(folder, script, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
