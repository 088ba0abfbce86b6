import shutil
import sys
from dataclasses import replace

import pytest

import autotune
from autotune.ir.errors import BuildError, SetupError
from autotune.kernels.api import prepare
from autotune.kernels.variants import compile_schedule
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.space import Space
from autotune.targets import cupy_device
from autotune.targets.machine import host
from autotune.targets.toolchain import compile_c, other_compilers
from autotune.transformations import CompilerOptions
from examples import matmul, softmax
from tests import kernels
from tests.support import assert_agrees, refused, scheduled

SOURCE = "int answer(void) { return 42; }"


def test_binaries_are_cached_by_source_compiler_and_flags(tmp_path, monkeypatch):
    log, wrapper = tmp_path / "log", tmp_path / "cc"
    wrapper.write_text(f'#!/bin/sh\necho run >> {log}\nexec gcc "$@"\n')
    wrapper.chmod(0o755)
    names = {compile_c(SOURCE, host().cpu).name}
    monkeypatch.setenv("CC", str(wrapper))
    for source, strict in [(SOURCE, False), (SOURCE, False), (SOURCE, True), (SOURCE + " ", False)]:
        names.add(compile_c(source, host().cpu, strict).name)
    assert len(names) == 4
    assert log.read_text().count("run") == 3


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match="apt install gcc"):
        autotune.build(kernels.scale, kernels.pair(), target="cpu")


def test_the_compilers_complaint_is_passed_on():
    with pytest.raises(BuildError, match="nonsense"):
        compile_c("nonsense here", host().cpu)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(SetupError, match="`cuda` extra"):
        autotune.build(kernels.scale, kernels.pair(), target="cuda")


@pytest.mark.skipif(cupy_device.find_card() is not None, reason="there is a GPU")
def test_without_a_gpu_code_compiles_but_does_not_run(compiled_dialect):
    built = autotune.build(kernels.scale, kernels.pair(), target=compiled_dialect)
    assert built.resources.registers > 0
    for attempt in (
        built,
        lambda *args: autotune.tune(kernels.scale, args, target=compiled_dialect),
    ):
        with pytest.raises(SetupError, match=f"cannot run on {compiled_dialect}.*emulate"):
            attempt(*kernels.pair())


@pytest.mark.parametrize(
    ("function", "args"),
    [(matmul.matmul, matmul.inputs(29)), (softmax.softmax, softmax.inputs(5, 77))],
)
def test_clang(function, args, monkeypatch):
    monkeypatch.setenv(
        "CC", shutil.which("clang-19") or shutil.which("clang") or pytest.skip("no clang")
    )
    for schedule in autotune.sample(function, args, target="cpu", count=3, seed=1):
        assert_agrees(
            autotune.build(function, args, target="cpu", schedule=schedule), function, args
        )


def test_a_schedule_chooses_the_compiler_and_its_flags(monkeypatch):
    monkeypatch.delenv("CC", raising=False)

    def code(*options):
        args = kernels.pair(33, 333)
        schedule = scheduled(kernels.scale, args, CompilerOptions(*options)).schedule
        program = prepare(kernels.scale, args)[1].program
        return compile_schedule(program, schedule, host()).binary.host.content

    assert code() != code("", 0, True)
    assert (b"clang version" in code("clang")) == ("clang" in other_compilers())
    monkeypatch.setenv("CC", "gcc")
    assert b"clang version" not in code("clang", 16)
    assert not other_compilers()
    refused(kernels.scale, kernels.pair(), CompilerOptions("sh -c"), reason="compiler")
    refused(kernels.scale, kernels.pair(), CompilerOptions("", 7), reason="16, 32 or 64")


def test_a_large_machine_may_use_some_of_its_threads():
    program = prepare(kernels.scale, kernels.pair(600, 600))[1].program
    space = Space(program, replace(host().cpu, cores=64))
    assert space.draw(FixedChooser()).offered["thread count"].options == (8, 16, 32, 64)
    steps = space.draw(FixedChooser({"thread count": 8})).steps[1:]
    assert "autotune_shares(8, " in scheduled(kernels.scale, kernels.pair(), *steps).source
