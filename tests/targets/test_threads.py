"""Threaded and long calls in a real process: forks, other threads, quotas and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import autotune
from autotune.measure.crowding import ThreadClocks
from autotune.targets.cpu.runtime import account_threads
from autotune.targets.processor import cpu_quota
from autotune.transformations import Multithreading, Normalization, Schedule
from benchmarks.tuner import busy_processes
from tests.support import assert_same, random


def wave(x):
    return np.sum(np.sin(x) * np.cos(x))


fast_wave = autotune.kernel(wave, target="cpu")


def total(seed):
    return fast_wave(random(200_000, seed=seed))


def test_forked_workers_and_threads_agree_under_load():
    expected = [total(seed) for seed in range(12)]
    assert "autotune_share_out" in autotune.build(wave, (random(200_000),), target="cpu").source
    assert_same(expected, [wave(random(200_000, seed=seed)) for seed in range(12)])
    with busy_processes(2), ThreadPoolExecutor(4) as threads:
        meanwhile = threads.map(total, list(range(12)) * 20)
        with multiprocessing.get_context("fork").Pool(3) as pool:
            assert pool.map_async(total, range(12)).get(timeout=100) == expected
        # To the last bit, whichever thread does which share.
        assert list(meanwhile) == expected * 20


@pytest.mark.parametrize("delay", [0.002, 0.02, 0.06, 0.15, 0.3])
def test_a_fork_during_the_first_call_of_another_thread(delay):
    def smooth(x):
        return (x[1:, 1:] + delay * x[:-1, :-1]).sum(axis=0)

    def child():
        assert_same(kernel(x), smooth(x))

    kernel, x = autotune.kernel(smooth, target="cpu"), random(300, 300)
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(kernel, x)
        threading.Event().wait(delay)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
        assert process.exitcode == 0
        assert_same(first.result(), smooth(x))


def one_long_loop(x, n):
    for i in range(n):
        x[0] = np.sin(x[0] + i)


def steps(x, n):
    for _ in range(n):
        x[1:] = np.sin(x[1:] + x[0])


def endless(x, n):
    while n > 1 and x[0] > -2:
        x[0] = np.sin(x[0])


def long_rows(x, n):
    for i in range(len(x)):
        for j in range(n):
            x[i] = np.sin(x[i] + j)


def through_a_temporary(x, n):
    t = x + 1
    for _ in range(n):
        t[1:] = np.sin(t[1:] + t[0])
    x[:] = t


@contextmanager
def interrupted(handler, seconds=0.1):
    before = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "function", [one_long_loop, steps, endless, long_rows, through_a_temporary]
)
def test_ctrl_c_ends_a_call_that_would_take_days(function):
    x = random(50_000)
    threads = Schedule((Normalization(), Multithreading("i"))) if function is long_rows else None
    built = autotune.build(function, (x, 10**11), target="cpu", schedule=threads)
    # The second call takes the shortcut, if there is one.
    for _ in range(2):
        with interrupted(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
            built(x, 10**11)
    if function is through_a_temporary:
        assert_same(x, random(50_000))
    assert_same(total(0), wave(random(200_000)))


def test_a_handler_that_does_not_raise_lets_the_call_finish():
    def wait(flag, out):
        while out[0] < 2e8:
            out[0] += 1
        out[1] = flag[0]

    flag, out = np.zeros(1), np.zeros(2)
    built = autotune.build(wait, (flag, out), target="cpu")
    with interrupted(lambda *_: flag.fill(1), 0.02):
        built(flag, out)
    assert (out[0], flag[0]) == (2e8, 1)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 2.5),
        ("0::/elsewhere", {"cpu.max": "50000 100000"}, 0.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        (
            "5:memory:/a\n4:cpu,cpuacct:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
            },
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_the_quota_of_a_container(tmp_path, groups, files, cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(tmp_path) == cores


def test_accounting_follows_the_longest_share_of_each_loop():
    def take_turns(x, n):
        for step in range(8):
            for i in range(2):
                for _ in range(n * ((step + i) % 2)):
                    x[i, 0] = np.sin(x[i, 0])

    args, steps = (random(2, 16), 100_000), (Multithreading("i", 1),)
    built = autotune.build(take_turns, args, target="cpu", schedule=Schedule(steps))
    account_threads(True)
    try:
        clocks = ThreadClocks()
        built(*args)
        _, use = clocks.alone(60)
    finally:
        account_threads(False)
    # Both threads do half of the work, but never at the same time.
    assert use.ran >= 2
    assert use.busy < 1.5
