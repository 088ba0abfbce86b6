"""Hand-written CUDA and HIP kernels: compiled for real, and run on the emulator or a card."""

import re
import sqlite3
from contextlib import closing

import cloudpickle
import numpy as np
import pytest

import autotune
from autotune.ir.errors import BuildError, DeviceError, IllegalScheduleError, UsageError
from autotune.search import checks
from autotune.testing import device_array
from autotune.transformations import KnobValues, Schedule
from tests.support import output_of
from tests.templates.conftest import SCALE


def with_knobs(**knobs):
    return Schedule((KnobValues.of(knobs),))


def test_it_is_tuned_stored_and_called_at_any_size(scale, vectors, gpu):
    made, args = scale(target=gpu.options["target"]), vectors()
    result = autotune.tune(made, args, trials=20, seed=0, **gpu.options)
    tried = sorted((k["BLOCK"], k["ITEMS"]) for k in result.trials["knobs"])
    assert tried == [(64, 1), (64, 2), (64, 4), (128, 1), (128, 2), (256, 1)]
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert result.trials["knobs"][0] == {"BLOCK": 128, "ITEMS": 1}
    assert (result.best.knobs["BLOCK"], result.best.knobs["ITEMS"]) in tried
    assert not args[2].any()

    autotune.pin(made, args, with_knobs(BLOCK=64, ITEMS=4), **gpu.options)
    for n in (300, 300, 1001, 0):
        _, x, y = gpu.arrays(vectors(n))
        cloudpickle.loads(cloudpickle.dumps(made))(n, x, y)
        assert y.get().tolist() == list(range(0, 2 * n, 2))
        assert "BLOCK=64, ITEMS=4" in made.explain(n, x, y)
    assert "KnobValues(BLOCK=64, ITEMS=4)" in autotune.report()
    edited = scale(SCALE.replace("2 *", "2.f *"), target=gpu.options["target"])
    assert autotune.lookup(edited, args, **gpu.options) is None


def test_numpy_arrays_travel_and_only_outputs_come_back(scale, vectors, gpu):
    args = vectors()
    built = autotune.build(scale(), args, **gpu.options)
    built(*args)
    assert args[2].tolist() == list(range(0, 600, 2))
    assert [(t.array, t.direction) for t in built.transfers] == [
        ("x", "in"),
        ("y", "in"),
        ("y", "out"),
    ]


FAULTY = """
__global__ void scale(int n, const float *x, float *y) {
  __shared__ float tile[BLOCK];
  const int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
  tile[BLOCK - 1 - t] = i < n ? x[i] : 0;
  if (FAULT != 1) __syncthreads();
  if (i < n || FAULT == 2) y[i] = 2 * tile[BLOCK - 1 - t] + 0 * tile[t] + (FAULT == 3);
  if (FAULT == 4) __builtin_trap();
  if (FAULT == 5) tile[t + BLOCK] = 0;
#if FAULT == 6
  nonsense
#endif
}
"""


def test_each_fault_has_its_status_and_none_ends_the_search(scale, vectors):
    launch = lambda k, n, x, y: (-(-n // 64), 64)  # noqa: E731
    knobs = {"BLOCK": [64], "FAULT": [1, 0, 2, 3, 4, 5, 6]}
    made = scale(FAULTY, knobs=knobs, where=None, launch=launch)
    with pytest.warns(RuntimeWarning, match="default of `scale` fails.*FAULT=1.*race"):
        result = autotune.tune(made, vectors(), emulate=True, trials=7)
    found = {row.knobs["FAULT"]: row for row in result.trials.itertuples()}
    for fault, (status, reason) in {
        1: ("wrong", "shared memory in a race"),
        2: ("crashed", "writes out of bounds"),
        3: ("wrong", "where the reference has"),
        4: ("crashed", "SIGILL"),
        5: ("crashed", "out of bounds"),
        6: ("build_failed", "scale.cu:11"),
    }.items():
        assert (found[fault].status, reason in found[fault].reason) == (status, True)
    assert result.best.knobs == {"BLOCK": 64, "FAULT": 0}
    unchecked = scale(FAULTY, knobs=knobs, where=None, launch=launch, reference=None)
    with pytest.raises(autotune.AutotuneError, match=r"default of `scale` fails.*race"):
        autotune.tune(unchecked, vectors(99), emulate=True, trials=1)


REDUCTION = """
#include <cuda_runtime.h>
#include "helpers/warps.cuh"
__constant__ float weights[4];

template <int BLOCK, bool WIDE>
__global__ void total(size_t n, const float4 *__restrict__ x, float *sum, int *positives, double scale) {
  extern __shared__ float parts[];
  __shared__ float last[32];
  const int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
  const float4 v = i < n ? x[i] : make_float4(0, 0, 0, 0);
  parts[t] = v.x * weights[0] + v.y * weights[1] + v.z * weights[2] + max(v.w, 0.f) * weights[3];
  const int count = __syncthreads_count(v.x > 0);
  if (t >= 32) return;
  float own = 0;
  #pragma unroll UNROLL
  for (int k = t; k < BLOCK; k += 32) own += parts[k];
  last[t] = own;
  if (SYNCS) SYNC_WARP();
  own = warp_sum(last[31 - t]);
  if (t == 0) atomicAdd(sum, own * scale), atomicAdd(positives, count);
}
"""
WARPS = """#pragma once
#include "warps.cuh"
#ifdef __HIP_PLATFORM_AMD__
#define SYNC_WARP() __builtin_amdgcn_wave_barrier()
#define DOWN(value, by) __shfl_down(value, by, 32)
#else
#define SYNC_WARP() __syncwarp()
#define DOWN(value, by) __shfl_down_sync(0xffffffff, value, by, 32)
#endif
__device__ inline float warp_sum(float value) {
  for (int by = 16; by; by /= 2) value += DOWN(value, by);
  return value;
}
"""


def weighted(n, x, total, positives, scale, weights):
    total += scale * (np.where([0, 0, 0, 1], np.maximum(x, 0), x) @ weights).sum()
    positives += (x[:, 0] > 0).sum()


@pytest.fixture
def reduction(write):
    write("helpers/warps.cuh", WARPS)
    made = autotune.template(
        write("total.cu", REDUCTION),
        "total",
        {"BLOCK": [64, 128], "WIDE": [True, False], "UNROLL": [0, 2], "SYNCS": [1, 0]},
        launch=lambda k, n, x, *_: (-(-len(x) // k["BLOCK"]), k["BLOCK"], k["BLOCK"] * x.itemsize),
        reference=weighted,
        constants=["weights"],
    )
    x = np.random.default_rng(0).random((150, 4), np.float32) - 0.2
    return made, (150, x, np.zeros(1, "f4"), np.zeros(1, "i4"), 0.5, np.float32([1, 2, 3, 4]))


def test_warps_constants_and_template_parameters(reduction, each_gpu):
    made, args = reduction
    ours = each_gpu.arrays(args)
    schedule = with_knobs(BLOCK=128, UNROLL=2)
    autotune.build(made, ours, schedule=schedule, **each_gpu.options)(*ours)
    weighted(*args)
    assert ours[2].get() == pytest.approx(args[2], rel=1e-5)
    assert ours[3].get() == args[3]
    too_many = each_gpu.arrays((*args[:5], np.ones(5, np.float32)))
    with pytest.raises(DeviceError, match="larger than its `__constant__`"):
        autotune.build(made, too_many, **each_gpu.options)(*too_many)


def test_check_finds_a_missing_warp_barrier(reduction):
    results = list(checks.check(*reduction, target=None, count=4, seed=1, arch="sm_90"))
    outcomes = {("SYNCS=0" in str(r.schedule), r.status, "race" in r.reason) for r in results}
    assert outcomes == {(False, "ok", False), (True, "wrong", True)}


def test_the_vendors_compilers_build_it(reduction, compiled_dialect):
    built = autotune.build(*reduction, target=compiled_dialect, schedule=with_knobs(BLOCK=128))
    assert built.resources.registers > 0
    assert built.resources.shared_bytes >= 4 * (128 + 32)
    assert "totalILi128ELb1E" in built.assembly


def test_a_billion_combinations_are_never_listed(scale, vectors):
    knobs = {"BLOCK": [32, 64], "ITEMS": [1]} | {f"K{n}": range(1, 11) for n in range(9)}
    asked = []

    def where(k):
        asked.append(k)
        return k["K0"] * k["K1"] == 12 and k["K2"] > k["K3"] + 5 and k["K4"] % 5 == 0

    schedules = autotune.sample(scale(knobs=knobs, where=where), vectors(), count=20, seed=0)
    assert len(asked) < 30_000
    assert len(set(schedules)) == 20
    assert all(where(schedule.steps[0].knobs) for schedule in schedules)


def test_rules_may_depend_on_the_sizes(scale, vectors):
    made = scale(where=lambda k, n, x, y: len(x) % k["BLOCK"] == 0 and k["ITEMS"] == 1)
    autotune.pin(made, vectors(256), with_knobs(BLOCK=256), emulate=True)
    assert autotune.lookup(made, vectors(512), emulate=True).knobs["BLOCK"] == 256
    n, x, y = vectors(192)
    assert "BLOCK=64" in made.explain(n, device_array(x), device_array(y))
    with pytest.raises(IllegalScheduleError, match="`where` rules out BLOCK=256"):
        autotune.build(made, (n, x, y), schedule=with_knobs(BLOCK=256), emulate=True)
    with pytest.raises(UsageError, match="no knobs of `scale` were found"):
        autotune.build(made, vectors(5), emulate=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n, x, y: (n, x.astype(float), y), r"`x` .*const float \*x.* array of float32, not of float64"),
        (lambda n, x, y: (n, 1.0, y), "`x` .* must be an array"),
        (lambda n, x, y: (2**31, x, y), "`n` .* fits int32"),
        (lambda n, x, y: (n, x), "missing a required argument: 'y'"),
        (lambda n, x, y: (1.5, x, y), "`launch` failed .* integers and the shapes"),
    ],
)  # fmt: skip
def test_wrong_arguments(scale, vectors, change, message):
    with pytest.raises(UsageError, match=message):
        autotune.build(scale(), change(*vectors()), emulate=True)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"launch": None}, "needs `launch`"),
        ({"launch": lambda *_: (1.5, 32)}, "whole numbers"),
        ({"launch": lambda *_: (1, 2048)}, "no card takes"),
        ({"suffix": ".cpp"}, "must end in one of"),
        ({"target": "cpu"}, "cannot run on cpu"),
        ({"knobs": {"BLOCK": []}}, "from 1 to"),
        ({"knobs": {"BLOCK": 32}}, "must be a list"),
        ({"knobs": {"A B": [1]}}, "name of a macro"),
        ({"knobs": {"BLOCK": ["1\n#include <x>"]}}, "one line of text"),
        ({"where": lambda k: k["BLOK"]}, "`where` failed .*KeyError"),
        ({"constants": ["table"]}, "unknown `__constant__` variable `table`"),
        ({"source": f"#define BLOCK 32\n{SCALE}"}, "defines the knob `BLOCK` itself"),
        ({"source": SCALE.replace("scale", "scaled")}, "did you mean `scaled`"),
        ({"source": SCALE.replace("*y", "**y")}, "flat arrays"),
        ({"source": SCALE.replace("__global__", "template <class T> __global__")}, "`T` of `scale` is no knob"),
    ],
)  # fmt: skip
def test_wrong_templates(scale, vectors, keywords, message):
    with pytest.raises(UsageError, match=message):
        autotune.build(scale(**keywords), vectors(), emulate=True)


def test_a_compilers_complaint_has_the_users_line(scale, vectors, compiled_dialect):
    with pytest.raises(BuildError, match=r"scale\.cu[:(]7\b"):
        autotune.build(scale(SCALE.replace("2 * x", "2 * z")), vectors(), target=compiled_dialect)


def test_a_bundle_runs_it_at_any_size_with_no_compiler(scale, vectors, tmp_path):
    made, (n, x, y) = scale(reference=None), vectors()
    args = n, device_array(x), device_array(y)
    autotune.pin(made, args, with_knobs(BLOCK=64, ITEMS=2))
    autotune.bundle(tmp_path / "bundle", [(made, args)])
    (tmp_path / "made.pickle").write_bytes(cloudpickle.dumps(made))
    script = """
        import os, pickle, numpy as np
        from autotune.testing import device_array
        x, y = device_array(np.ones(1000, "f4")), device_array(np.zeros(1000, "f4"))
        os.environ["PATH"] = ""
        scale = pickle.load(open("made.pickle", "rb"))
        scale(1000, x, y)
        print(y.get().sum(), scale.explain(1000, x, y))
    """
    printed = output_of(tmp_path, script, AUTOTUNE_BUNDLE="bundle", AUTOTUNE_DB="none.db")
    assert printed.startswith("2000.0") and "from the bundle" in printed and "ITEMS=2" in printed


def test_energy_is_measured_where_the_card_reports_it(scale, vectors, gpu, recwarn):
    made = scale(target=gpu.options["target"], reference=None)
    result = autotune.tune(made, vectors(64), trials=3, energy=True, seed=0, **gpu.options)
    if gpu.emulated or gpu.options["target"] == "hip":
        assert any("reports no energy" in str(warning.message) for warning in recwarn)
        assert result.trials["joules"].isna().all() and result.front.empty
        return
    assert len(result.front) and "Time against energy" in autotune.report()
    if result.best.device.startswith("Stand-in"):
        assert result.trials["joules"].dropna().to_numpy() == pytest.approx(0.002, rel=0.01)


def test_each_models_best_is_timed_on_the_others(scale, vectors, database):
    made = scale()
    autotune.tune(made, vectors(), trials=6, emulate=True)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE autotune_studies SET device = 'emulated sm_80'")
        last = "SELECT schedule FROM autotune_trials WHERE number = 5"
        connection.execute(
            f"UPDATE autotune_studies SET best_schedule = ({last}), best_moves = NULL"
        )
    (result,) = autotune.batch(
        [autotune.Job(made, vectors(), trials=1, emulate=True)], portability=True
    )
    trials = autotune.trials()
    assert (result.status, len(trials)) == ("done", 8)
    assert trials["knobs"][7] == trials["knobs"][5]
    assert re.search(r"best of emulated sm_80</td><td>\d+%</td><td>\d+%", autotune.report())
