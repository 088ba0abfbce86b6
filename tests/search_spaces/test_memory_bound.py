"""Aligned runs, swizzled and sliding tiles, rows in registers, scans and pipelines, at awkward sizes."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.ir.errors import DeviceError
from autotune.ir.nodes import AwaitCopies
from autotune.ir.tree import map_statements
from autotune.kernels.api import aim
from autotune.kernels.running import run
from autotune.search_spaces.choosers import FixedChooser, RandomChooser
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.emulator.counters import counted_so_far
from autotune.targets.executable import Executable, compile_artifact
from benchmarks import gpu_kernels as known
from tests.conftest import Gpu
from tests.support import assert_agrees_on, assert_same, fetched, random


def floats(*shapes, dtype="float32"):
    return tuple(random(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes))


def cross(B, A):
    B[1:-1, 2:-1] = A[2:, 2:-1] + A[:-2, 2:-1] - A[1:-1, 3:] * A[1:-1, :-3]


def weighted_window(B, A, weights):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            total = 0.0
            for p in range(3):
                for q in range(2):
                    total += A[i + p, j + q] * weights[p, q]
            B[i, j] = total


def volume(B, A):
    B[1:-1, 1:-1, 1:-1] = (
        A[2:, 1:-1, 1:-1] - A[:-2, 1:-1, 2:] + A[1:-1, :-2, :-2] * A[1:-1, 2:, 1:-1]
    )


def plus_transposed(A, B, row, column):
    return A + B.T + row * column[:, None]


def norm(X, gain, bias):
    gaps = X - X.mean(axis=1, keepdims=True)
    return gaps / np.sqrt((gaps * gaps).mean(axis=1, keepdims=True)) * gain + bias


def running_maximum(x):
    return np.maximum.accumulate(x)


def offsets(starts, counts):
    total = np.int64(0)
    for i in range(len(counts)):
        starts[i] = total
        total += counts[i]
    return total


def relax(A, B, steps):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.25 * (A[2:, 1:-1] + A[:-2, 1:-1] + A[1:-1, 2:] + A[1:-1, :-2])
        A[1:-1, 2:] += 0.125 * (B[2:, 2:] - B[1:-1, :-2])


# A function, its arguments, a step of its default, and the most bytes that it may ask for, over its arrays'.
CASES = {
    "stencil": (cross, floats((67, 261), (67, 261)), "swizzled=True", 1.3),
    "window": (weighted_window, floats((65, 259), (67, 260), (3, 2)), "swizzled=True", 1.4),
    "volume": (volume, floats((19, 18, 131), (19, 18, 131)), "sliding=True", 1.4),
    "transpose": (
        plus_transposed,
        floats((129, 133), (133, 129), (133,), (129,)),
        "swizzled=True",
        1.5,
    ),
    "halves": (cross, floats((35, 523), (35, 523), dtype="float16"), "vector=8", 1.5),
    "softmax": (known.numpy_softmax, floats((33, 515), (33, 515)), "RowCaching", 1.1),
    "norm": (norm, floats((65, 1027), (1027,), (1027,)), "ThreadFolding", 1.1),
    "columns": (known.column_sums, floats((261,), (515, 261)), "swizzled=True", 1.2),
    "row scans": (known.running_sums, floats((5, 1031), (5, 1031)), "scan_run=4", 1.1),
    "long scan": (running_maximum, floats((9001,), dtype="float64"), "ScanSplitting", 1.6),
    "exclusive scan": (offsets, floats((5003,), (5003,), dtype="int64"), "ScanSplitting", 1.6),
}


def space_on(gpu, function, args, **only):
    _, call, target = aim(function, gpu.arrays(args), None)
    patterns = tuple(
        (f"*{name.replace('_', ' ')}", tuple(options)) for name, options in only.items()
    )
    return Space(call.program, target.cpu, target.gpu, only=patterns), call, target


@pytest.mark.parametrize("name", CASES)
def test_the_default_moves_little_and_sampled_schedules_agree(name, gpu, request):
    function, args, step, most = CASES[name]
    built = autotune.build(function, gpu.arrays(args))
    assert step in str(built.schedule)
    assert_agrees_on(gpu, built, function, args)
    if gpu.emulated:
        arrays = *args, np.asarray(function(*copy.deepcopy(args)))
        assert built.counters.global_bytes <= most * sum(a.nbytes for a in arrays)
        assert built.counters.wide_bytes > 0.9 * built.counters.used_bytes
        assert not built.counters.bank_conflicts
    usual = space_on(gpu, function, args)[0].draw(FixedChooser()).knobs
    kept = tuple((knob, (value,)) for knob, value in usual.items() if knob.endswith("structure"))
    space, chooser = replace(space_on(gpu, function, args)[0], only=kept), RandomChooser(1)
    for _ in range(request.config.getoption("samples") // 4):
        sampled = autotune.build(function, gpu.arrays(args), schedule=space.draw(chooser).schedule)
        assert_agrees_on(gpu, sampled, function, args)


def test_a_schedule_stays_right_at_sizes_with_another_alignment(gpu):
    built = autotune.build(cross, gpu.arrays(CASES["stencil"][1]))
    for shape in (9, 134), (3, 4):
        assert_agrees_on(gpu, built, cross, floats(shape, shape))


def test_code_for_any_number_of_rows_keeps_its_wide_accesses():
    kernel = autotune.kernel(known.numpy_softmax)
    for rows in range(40, 44):
        args, before = floats((rows, 131), (rows, 131)), counted_so_far()
        assert_agrees_on(Gpu("cuda", True), kernel, known.numpy_softmax, args)
    counted = counted_so_far() - before
    assert "at run time" in kernel.explain(*Gpu("cuda", True).arrays(args))
    assert counted.wide_bytes > 0.9 * counted.used_bytes


def test_fused_time_steps_leave_both_arrays_right(gpu):
    args = *floats((37, 45), (37, 45)), 6
    schedule = space_on(gpu, relax, args, fuse_time_steps=[True])[0].default()
    assert "SweepFusion" in str(schedule)
    fused = autotune.build(relax, gpu.arrays(args), schedule=schedule)
    for steps in (1, 9):
        assert_agrees_on(gpu, fused, relax, (*args[:2], steps))


def pipelined(gpu, stages, sizes=(37, 44, 83)):
    args = known.CASES[0].inputs(*sizes)
    only = {"tiles:stages": [stages], "tiles:warp_width": [4], "tiles:depth": [16]}
    space, call, target = space_on(gpu, known.CASES[0].function, args, **only)
    return args, space.draw(FixedChooser()).schedule, call, target


@pytest.mark.parametrize(("stages", "sizes"), [(3, (37, 44, 83)), (4, (35, 21, 19))])
def test_asynchronous_copies_and_warp_tiles(gpu, stages, sizes):
    args, schedule, _, target = pipelined(gpu, stages, sizes)
    assert ("AsyncPipelining" in str(schedule)) == target.gpu.has_async_copies
    assert "WarpTiling" in str(schedule)
    built = autotune.build(known.CASES[0].function, resident := gpu.arrays(args), schedule=schedule)
    built(*resident)
    assert_same(fetched(resident[0]), args[1] @ args[2])


@pytest.mark.parametrize("dialect", ["cuda"])
def test_a_card_gets_cp_async_and_an_older_one_refuses(compiled_dialect):
    args, schedule, *_ = pipelined(Gpu("cuda", True), 3)
    options = {"target": "cuda", "schedule": schedule}
    assert (
        "LDGSTS.E.BYPASS.128" in autotune.build(known.CASES[0].function, args, **options).assembly
    )
    with pytest.raises(autotune.AutotuneError, match="sm_75 has no asynchronous copies"):
        autotune.build(known.CASES[0].function, args, arch="sm_75", **options)


def test_a_wait_for_one_copy_too_few_is_caught():
    _, schedule, call, target = pipelined(Gpu("cuda", True), 3)
    program = schedule.replay(call.program)
    late = map_statements(
        program.body, lambda s: [AwaitCopies(s.pending + 1) if isinstance(s, AwaitCopies) else s]
    )
    executable = Executable(compile_artifact(generate(replace(program, body=late), target)))
    with pytest.raises(DeviceError, match="before its copy was waited for"):
        run(executable, call, call.place(target))


def test_shared_memory_past_48_kib(gpu):
    args = floats((131, 135), (135, 131))
    built = autotune.build(known.transpose, gpu.arrays(args))
    assert gpu.options["target"] == "hip" or built.resources.shared_bytes > 48 << 10
    assert_agrees_on(gpu, built, known.transpose, args)
