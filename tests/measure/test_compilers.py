"""The processes that build candidates on a machine with many cores."""

import os
import time
from contextlib import closing

import pytest

from autotune.ir.errors import UsageError
from autotune.kernels.api import prepare
from autotune.measure.compilers import Compilers
from autotune.measure.worker import ChildLost
from autotune.search import candidates
from autotune.search_spaces.space import Space
from autotune.targets.machine import find_target
from tests import kernels


@pytest.fixture
def compilers():
    with closing(Compilers(4, "2")) as opened:
        yield opened


def test_a_process_builds_what_a_thread_does_and_a_crash_costs_one_call(compilers):
    target = find_target("cpu")
    space = Space(prepare(kernels.scale, kernels.pair())[1].program, target.cpu)
    assert compilers.submit(os.getpid).result() != os.getpid()
    with pytest.raises(UsageError, match="target"):
        compilers.submit(find_target, "abacus").result()
    with pytest.raises(ChildLost, match="status 3"):
        compilers.submit(os._exit, 3).result()
    there = compilers.submit(candidates.drawn, space, target, {}).result()
    assert there.binary == candidates.drawn(space, target, {}).binary


def test_a_users_code_runs_in_the_users_process(compilers):
    assert compilers.submit(lambda: os.getpid()).result() == os.getpid()
    assert compilers.submit(id, kernels.scale).result() == id(kernels.scale)


def test_closing_ends_a_call_that_never_would(compilers):
    endless = compilers.submit(time.sleep, 1e6)
    while not compilers._busy:
        time.sleep(0.01)
    compilers.close()
    assert isinstance(endless.exception(), ChildLost)
