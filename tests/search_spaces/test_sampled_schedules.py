"""Whatever a space proposes must equal Python, at sizes that no tile or block divides."""

import re
from itertools import cycle, islice

import numpy as np
import pytest

import autotune
from autotune.ir.dependences import accesses
from autotune.ir.expr import loads, symbols
from autotune.ir.kernels import mapped
from autotune.ir.nodes import Launch, Mode
from autotune.ir.printer import show
from autotune.ir.simplify import evaluate
from autotune.ir.tree import find_all
from autotune.kernels.api import prepare
from autotune.kernels.variants import is_legal
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.space import Space
from autotune.targets.gpu_compilers import run_nvrtc
from benchmarks.gpu_kernels import CASES
from tests.support import assert_agrees

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def space_of(case, sizes, target):
    _, call = prepare(case.function, case.inputs(*sizes))
    machine = call.target(target)
    return Space(call.program, machine.cpu, machine.gpu), machine


# Those that NumPy writes as many nests take long, and tests/frontends has their like.
@pytest.mark.parametrize("case", CASES[:-2], ids=lambda case: case.name)
def test_on_the_cpu(case, request):
    args = case.inputs(*case.awkward)
    count = request.config.getoption("samples")
    schedules = autotune.sample(case.function, args, target="cpu", count=count, seed=0)
    builds = [autotune.build(case.function, args, target="cpu", schedule=s) for s in schedules]
    assert len({built.source for built in builds}) == len(builds) > 1
    for built in builds:
        assert_agrees(built, case.function, args)


@pytest.mark.parametrize(
    ("case", "dialect"),
    list(zip(CASES, cycle(["cuda", "hip"]))),
    ids=lambda value: getattr(value, "name", value),
)
def test_on_gpus(case, compiled_dialect, request):
    args = case.inputs(*case.awkward)
    count, seed = request.config.getoption("samples") - 1, len(compiled_dialect)
    schedules = autotune.sample(
        case.function, args, target=compiled_dialect, count=count, seed=seed
    )
    assert len(schedules) == count
    for schedule in [None, *schedules]:
        options = {"target": compiled_dialect, "schedule": schedule}
        real = autotune.build(case.function, args, **options)
        emulated = autotune.build(case.function, args, **options, emulate=True)
        assert real.resources.registers > 0
        assert real.source == emulated.source
        assert_agrees(emulated, case.function, args)


@every_case
def test_aligned_sizes_take_the_wide_paths(case, request):
    sizes = [16 if size > 4 else size for size in case.awkward]
    args = case.inputs(*sizes)
    for schedule in autotune.sample(
        case.function, args, target="cuda", count=request.config.getoption("samples") // 2, seed=7
    ):
        built = autotune.build(case.function, args, target="cuda", schedule=schedule, emulate=True)
        assert_agrees(built, case.function, args)


def test_most_raw_samples_are_legal(dialect):
    verdicts = []
    for case in CASES:
        space, machine = space_of(case, case.awkward, dialect)
        verdicts += [is_legal(s, space.program, machine) for s in islice(space.random(3), 2)]
    assert sum(verdicts) >= 0.8 * len(verdicts)


@every_case
def test_the_default_is_coalesced(case):
    """Neighbouring threads touch the same element of device memory, or neighbouring vectors."""
    space, machine = space_of(case, case.full, "cuda")
    program = space.default().apply(space.program, machine.gpu)
    launches = find_all(program.body, Launch)
    assert launches
    for launch in (launch for launch in launches if not launch.tiles):
        for access in accesses((launch,)):
            load, shape = access.load, program.containers[access.load.array].shape
            if loads(load)[1:] or not shape:
                continue
            along_x = [
                s
                for s in mapped(access.path, Mode.GPU_THREADS, Mode.GPU_TEAM)
                if s.axis in ("x", "")
            ]
            lane = along_x[-1].name if along_x else ""
            # The first two threads, with every other index at 0.
            points = [{**dict.fromkeys(symbols(load), 0), lane: n} for n in (0, 1)]
            first, second = (
                np.ravel_multi_index(
                    [evaluate(e, p) for e in load.args], [s.value for s in shape], mode="clip"
                )
                for p in points
            )
            assert 0 <= second - first <= 8, show(load)


def test_the_space_holds_a_vendor_style_matmul():
    pytest.importorskip("cuda.bindings")
    case = CASES[0]
    space, _ = space_of(case, (4096,) * 3, "cuda")
    knobs = {
        f"{loop}:tiles:{knob}": n for loop in "ij" for knob, n in (("threads", 16), ("items", 8))
    }
    schedule = space.draw(
        FixedChooser({**knobs, "k:tiles:depth": 8, "k:tiles:double buffer": True})
    ).schedule
    built = autotune.build(
        case.function, case.inputs(*case.full), target="cuda", schedule=schedule, arch="sm_90"
    )
    # Two buffers each of 8 x (128 + 4) and 8 x 128 floats, and 8 x 8 sums in registers.
    assert (built.resources.shared_bytes, built.resources.spill_bytes) == (2 * 8 * 260 * 4, 0)
    assert "sum_[64]" in built.source
    ptx = run_nvrtc(built.source, "sm_90")["PTX"].decode()
    assert set(re.findall(r"ld\.(?:global|shared|local)(?:\.nc)?\.(\w+)", ptx)) == {"v4"}
    small = case.inputs(130, 132, 20)
    assert_agrees(
        autotune.build(case.function, small, target="cuda", schedule=schedule, emulate=True),
        lambda C, A, B: case.peer(np, C, A, B),
        small,
    )


def test_sampling_is_repeatable_and_ends_when_the_space_does():
    case = CASES[0]
    args = case.inputs(*case.awkward)
    first, second = (
        autotune.sample(case.function, args, target="cpu", count=4, seed=5) for _ in range(2)
    )
    assert first == second
    assert len(autotune.sample(lambda x: x[0], (np.ones(1),), target="cpu", count=5)) == 1
