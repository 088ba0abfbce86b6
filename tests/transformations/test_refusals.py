"""Each step refuses by itself what it cannot do, without the verifier's help."""

from dataclasses import replace

import numpy as np
import pytest

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Const
from autotune.ir.nodes import Container
from autotune.transformations import (
    AffineTiling,
    ArrayPrivatization,
    BlockCooperation,
    BlockGrouping,
    DoubleBuffering,
    GpuOffload,
    IdleBlockSkipping,
    LibraryOffload,
    LocalAccumulation,
    LoopCollapse,
    LoopDistribution,
    LoopFusion,
    LoopInterchange,
    LoopSinking,
    LoopSplitting,
    LoopTiling,
    LoopUnrolling,
    LoopWidening,
    MinimumOccupancy,
    Multithreading,
    NestedParallelization,
    Normalization,
    Packing,
    SerialOffload,
    SharedAccumulation,
    SharedMemoryStaging,
    ThreadCoarsening,
    TilePadding,
    Vectorization,
)
from tests.support import module_from, program_of, random

FOR_I, FOR_J, FOR_K = (f"for {index} in range(len(A)):" for index in "ijk")
LONG = "for k in range(len(z)):"
COPY, SUMS = f"{FOR_I}|>{FOR_J}|>>A[i, j] = B[i, j]", f"{FOR_I}|>{FOR_J}|>>x[i] += A[i, j] * y[j]"
SCAN, ROW_SCANS = f"{FOR_I}|>x[i + 1] = x[i] / 2", f"{FOR_I}|>{FOR_J}|>>A[i, j + 1] = A[i, j] / 2"
BINS, RAGGED = f"{FOR_I}|>x[p[i]] += 1", f"{FOR_I}|>for j in range(p[i]):|>>x[i] += 1"
FAILING = f"{FOR_I}|>for j in range(9 // (i * i - 2)):|>>y[0] += 1"
TWO = f"{FOR_I}|>x[i] = 1|{FOR_J}|>y[j] = 2"
GRID = GpuOffload("i", "y", 4), NestedParallelization("j", "x", 4)
OFF, STRIPS = GpuOffload("i"), LoopTiling(("i",), (4,))
SHEARED = AffineTiling("i", ("1 0 0, 0 1 0",), (2, 2), (0, 1))

CASES = [
    (SCAN, [Multithreading("i")], "in an earlier iteration"),
    (SCAN, [Vectorization("i", 4)], "in an earlier iteration"),
    (SCAN, [OFF], "in an earlier iteration"),
    (SCAN, [ThreadCoarsening("i", 2)], "in an earlier iteration"),
    (COPY, [Multithreading("i", -1)], "the chunk must be"),
    (COPY, [OFF, Multithreading("j")], "it is GPU work"),
    (f"{FOR_I}|>x[0] += y[i]|>x[1] *= y[i]", [Multithreading("i")], "several operators"),
    (COPY, [LoopUnrolling("j", 65)], "unroll factor"),
    (COPY, [Vectorization("j", 3)], "power of two"),
    (COPY, [OFF, Vectorization("j", 4)], "inside a GPU kernel"),
    (COPY, [Vectorization("i", 4), Vectorization("j", 4)], "inside a vector loop"),
    (COPY, [Multithreading("j"), Vectorization("i", 4)], "holds a parallel loop"),
    (f"{FOR_I}|>while x[i] < 9:|>>x[i] += 1", [Vectorization("i", 4)], "while loop"),
    (f"{FOR_I}|>t = A[i] * 2|>x[i] = t[1]", [Vectorization("i", 4)], "arrays of their own"),
    (SUMS, [Multithreading("j"), LocalAccumulation("j")], "is parallel"),
    (COPY, [LocalAccumulation("j")], "accumulates into nothing"),
    (
        f"{FOR_I}|>p[0] = i|>for j in range(p[0]):|>>x[0] += 1",
        [LocalAccumulation("i")],
        "computes the bounds",
    ),
    (f"{FOR_I}|>x[0] += y[i]", [LocalAccumulation("i"), LocalAccumulation("i")], "is taken"),
    (
        f"{FOR_I}|>{LONG}|>>for m in range(len(z)):|>>>Z[k, m] += y[i]",
        [LoopInterchange(("i", "k", "m")), LocalAccumulation("i")],
        "too large",
    ),
    (COPY, [Vectorization("j", 4), Packing("j", "j")], "only host loops"),
    (
        f"{FOR_I}|>{FOR_J}|>>{FOR_K}|>>>A[i, k] += B[i, j] * y[k]",
        [Packing("i", "k"), Packing("i", "j")],
        "is taken",
    ),
    (f"{LONG}|>x[0] += z[k]", [TilePadding("k")], "not within a tile"),
    (
        f"{FOR_I}|>t = np.zeros(20)|>for j in range(min(p[i], 9)):|>>t[j] += 1|>x[i] = t[0]",
        [TilePadding("j")],
        "not",
    ),
    (COPY, [ArrayPrivatization("i", "A")], "no temporary"),
    (
        f"t = np.empty(9)|{FOR_I}|>t[i] = x[i]|>y[i] = t[i]|x[0] = t[0]",
        [ArrayPrivatization("i", "t")],
        "used outside",
    ),
    (
        f"t = np.empty(20)|{FOR_I}|>t[i + 1] = x[i]|>y[i] = t[i]",
        [ArrayPrivatization("i", "t")],
        "did not write",
    ),
    (TWO, [LoopFusion("i", "j", 2000)], "the shift must be"),
    (TWO, [LoopFusion("j", "i")], "does not follow"),
    (
        f"{FOR_I}|>x[i] = 1|y[0] = x[1]|{FOR_J}|>y[j] += 2",
        [LoopFusion("i", "j")],
        "needs what comes after",
    ),
    (
        f"{FOR_I}|>p[i] = 1|for j in range(p[0]):|>y[0] += 1",
        [LoopFusion("i", "j")],
        "depend on what they compute|needs what comes",
    ),
    (COPY, [AffineTiling("i", SHEARED.times, (-1, 2), (0, 1))], "a tile size"),
    (COPY, [Vectorization("j", 4), SHEARED], "it is parallel"),
    (f"{FOR_I}|>s = x[i] + y[i]|>{FOR_J}|>>s = s * s|>>A[i, j] = s", [SHEARED], "ties its parts"),
    (f"{FOR_I}|>if x[i] > 0:|>>{FOR_J}|>>>A[i, j] = 1", [SHEARED], "loop under a condition"),
    (
        f"{FOR_I}|>for a in tuple_of_13:|>>{FOR_J}|>>>x[j] = x[j + 1] + a",
        [SHEARED],
        "1 to 12 parts",
    ),
    (RAGGED, [LoopSplitting("j", "i")], "not affine"),
    (f"{LONG}|>{FOR_J}|>>Z[k, j] = 1", [LoopSinking("k")], "not within a tile"),
    (f"{FOR_I}|>for j in range(i):|>>A[i, j] = 1", [STRIPS, LoopSinking("i.i")], "vary with it"),
    (
        f"{FOR_I}|>for j in range(i % (i + 1)):|>>x[j] += 1",
        [LoopInterchange(("j", "i"))],
        "not affine in the others",
    ),
    (FAILING, [LoopTiling(("j",), (4,))], "may fail"),
    (FAILING, [GpuOffload("j")], "may fail"),
    (FAILING, [ThreadCoarsening("j", 2)], "may fail"),
    (COPY, [ThreadCoarsening("i", 0)], "coarsening factor"),
    (COPY, [ThreadCoarsening("i", 2, 0)], "the stride"),
    (COPY, [*GRID, BlockGrouping("i.kernel", 0)], "number of rows"),
    (COPY, [OFF, BlockGrouping("i.kernel", 2)], "lacks dimension"),
    (COPY, [OFF, MinimumOccupancy("j.kernel", 2)], "unknown kernel"),
    (COPY, [OFF, MinimumOccupancy("i.kernel", 9)], "number of blocks"),
    (
        f"{FOR_I}|>for j in range(i):|>>A[i, j] = 1",
        [LoopCollapse("i", "j")],
        "not fixed by the sizes",
    ),
    (SUMS, [GRID[0], BlockCooperation("i.t", 48)], "power of two"),
    (SUMS, [GRID[0], BlockCooperation("j", 32)], "not the thread loop"),
    (SUMS, [OFF, BlockCooperation("i.t", 32)], "dimension X is free"),
    (ROW_SCANS, [GRID[0], BlockCooperation("i.t", 32)], "no loop to share"),
    (
        f"{FOR_I}|>t = np.empty(20)|>{FOR_J}|>>t[j] = A[i, j]|>x[i] = t[1]",
        [GRID[0], BlockCooperation("i.t", 32)],
        "no loop to share",
    ),
    (SUMS, [OFF, DoubleBuffering("j")], "stages no tiles"),
    (f"{FOR_I}|>x[i] = 1|>y[i] = 2", [OFF, IdleBlockSkipping("i.kernel")], "around one store"),
    (BINS, [OFF, IdleBlockSkipping("i.kernel")], "checks to make"),
    (f"{FOR_I}|>for j in range(i):|>>A[i, j] = 1", [LibraryOffload("i")], "not a box"),
    (f"{FOR_I}|>{FOR_J}|>>A[i, j] = B[j, i]", [LibraryOffload("i")], "transposes"),
    (SUMS, [LibraryOffload("i")], "no memset, memcpy or matmul"),
    (f"{FOR_I}|>x[i] = y[i // 2]", [LibraryOffload("i")], "constant stride"),
    (COPY, [SerialOffload("j"), SerialOffload("i")], "no host work"),
    (BINS, [OFF, SharedAccumulation("i.b", "x")], "innermost thread loop"),
    (BINS, [OFF, SharedAccumulation("i.t", "p")], "only updates"),
    (f"{FOR_I}|>w[p[i]] += 1", [OFF, SharedAccumulation("i.t", "w")], "too large for shared"),
    (SUMS, [OFF, SharedMemoryStaging("j", "y", 0)], "vector length"),
    (SUMS, [OFF, SharedMemoryStaging("j", "y", 1, 33)], "the padding"),
    (SUMS, [OFF, NestedParallelization("j"), SharedMemoryStaging("i.t", "y")], "not inside all"),
    (SUMS, [OFF, SharedMemoryStaging("j", "B")], "no affine tile"),
    (
        f"{FOR_I}|>for j in range(70000):|>>x[i] += w[j]",
        [OFF, SharedMemoryStaging("i.t", "w")],
        "would be too large",
    ),
    (
        f"{FOR_I}|>for j in range(5000):|>>x[i] += w[j]",
        [OFF, SharedMemoryStaging("i.t", "w")],
        "for a block of this size",
    ),
    (
        f"{FOR_I}|>for j in range(5):|>>if y[0] > 0:|>>>x[i] += 1",
        [LocalAccumulation("j"), TilePadding("j")],
        "not affine",
    ),
    (COPY, [LoopWidening("j", "i")], "is not inside"),
    (COPY, [LoopWidening("i", "j")], "is rectangular"),
    (RAGGED, [LoopWidening("i", "j")], "depend on data"),
]


def lifted(code, folder):
    """In `code`, a bar starts a line and each `>` at its start indents it."""
    lines = (
        "    " * (1 + len(line) - len(line.lstrip(">"))) + line.lstrip(">")
        for line in code.split("|")
    )
    head = "import numpy as np\ntuple_of_13 = tuple(range(13))\ndef f(A, B, x, y, p, z, Z, w):\n"
    function = module_from(folder / "case.py", head + "\n".join(lines)).f
    large = np.zeros(5000), np.zeros((5000, 5000)), np.zeros(70000)
    args = random(8, 9), random(9, 9), random(10), random(10, seed=1), np.ones(9, "int64"), *large
    return program_of(function, args, Normalization())


@pytest.mark.parametrize(
    ("code", "steps", "reason"),
    CASES,
    ids=[f"{type(c[1][-1]).__name__}-{n}" for n, c in enumerate(CASES)],
)
def test_the_last_step_is_refused(code, steps, reason, tmp_path):
    program = lifted(code, tmp_path)
    for step in steps[:-1]:
        program = step.apply(program)
    with pytest.raises(IllegalScheduleError, match=reason):
        steps[-1].apply(program)


@pytest.mark.parametrize(
    ("code", "step", "taken"),
    [
        (COPY, STRIPS, "i.o"),
        (f"{FOR_I}|>x[i] = 1|>y[i] = 2", LoopDistribution("i"), "i.1"),
        (COPY, LoopSinking("i"), "i.1"),
        (COPY, LoopSplitting("j", "i"), "j.at"),
        (BINS, SharedAccumulation("i.t", "x"), "i.t.bins"),
    ],
)
def test_a_derived_name_must_be_free(code, step, taken, tmp_path):
    program = lifted(code, tmp_path)
    program = OFF.apply(program) if isinstance(step, SharedAccumulation) else program
    with pytest.raises(IllegalScheduleError, match="is taken"):
        step.apply(replace(program, locals=(*program.locals, Container(taken, "int8"))))


def test_loops_that_compute_their_own_bounds_are_not_fused(tmp_path):
    program = lifted(f"{FOR_I}|>p[i] = 1|{FOR_J}|>y[0] += 1", tmp_path)
    first, second = program.body
    second = replace(second, stop=program.containers["p"].at(Const(0)))
    with pytest.raises(IllegalScheduleError, match="depend on what they compute"):
        LoopFusion("i", "j").apply(replace(program, body=(first, second)))
