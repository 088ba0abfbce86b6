"""What a batch costs its driver, on STAND-IN devices that only sleep. Ray plays no part.

The dispatcher and the database are the real ones. With `--one-job`, a real search runs on one stand-in
and then on many. With `--real`, fifty small jobs run on the CPU instead.

Run from the repository's root: python -m benchmarks.driver
"""

import argparse
import math
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import autotune
from autotune.batches.dispatch import Dispatcher
from autotune.results.database import Database
from autotune.search.optuna_trials import quiet_optuna
from benchmarks.stand_ins import Recorder, Replayers, StandIns
from examples import matmul, softmax, stencil, triangular

# The recorded search learns from as many earlier studies as any does.
EARLIER_STUDIES = 6


def resident_mebibytes():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def jobs_of(sizes, trials, devices=1):
    kernel = autotune.kernel(matmul.matmul, "cpu")

    def job(n):
        shapes = (n % 64 + 8, n // 64 + 8), (n % 64 + 8, 8), (8, n // 64 + 8)
        args = lambda: tuple(np.zeros(shape, np.float32) for shape in shapes)  # noqa: E731
        return autotune.Job(kernel, args, trials=trials, seed=n, devices=devices)

    return list(map(job, sizes))


def timed(jobs, devices, db, note=lambda state: None):
    began = time.monotonic()
    with quiet_optuna():
        results = Dispatcher(jobs, devices, Database(db), math.inf).run(note)
    assert {result.status for result in results} == {"done"}, results
    return time.monotonic() - began


def many_jobs(options, db):
    timed(jobs_of(range(EARLIER_STUDIES + 1), options.each), recorder := Recorder(1, 0), db)
    devices = Replayers(options.devices, options.seconds, recorder.requests)
    count = math.ceil(options.trials / options.each / options.devices) * options.devices
    marks = [(0, time.process_time(), time.monotonic())]

    def note(state):
        if devices.trials >= marks[-1][0] + options.trials // 10:
            marks.append((devices.trials, time.process_time(), time.monotonic()))
            trials, cpu, wall = (
                now - before for now, before in zip(marks[-1], marks[-2], strict=True)
            )
            busy = trials * options.seconds / wall / options.devices
            row = f"{1000 * cpu / trials:.2f} | {busy:.1%} | {resident_mebibytes():.0f}"
            print(f"| {devices.trials} | {row} |", flush=True)

    print("| Trials | Driver's CPU a trial (ms) | Busy | Memory (MiB) |\n|--:|--:|--:|--:|")
    jobs = jobs_of(range(EARLIER_STUDIES + 1, EARLIER_STUDIES + 1 + count), options.each)
    seconds = timed(jobs, devices, db, note)
    busy = devices.trials * options.seconds / seconds / options.devices
    print(f"\n{options.devices} stand-in devices at {options.seconds} s a trial: {busy:.1%} busy")


def one_job(options, db):
    alone, together = (
        timed(jobs_of([0], options.each, count), StandIns(count, options.seconds), f"{db}{count}")
        for count in (1, options.one_job)
    )
    print(
        f"{options.each} trials: {alone:.1f} s on one stand-in, and {together:.1f} s on "
        f"{options.one_job}, which is {alone / together:.1f}x sooner"
    )


def for_real(db):
    examples = (
        (matmul.matmul, matmul.inputs),
        (stencil.heat, stencil.inputs),
        (softmax.softmax, softmax.inputs),
        (triangular.rank_update, triangular.inputs),
    )
    jobs = [
        autotune.Job(examples[n % 4][0], examples[n % 4][1](40 + n), target="cpu", trials=4)
        for n in range(50)
    ]
    began = time.monotonic()
    statuses = Counter(result.status for result in autotune.batch(jobs, db=db))
    print(
        f"{dict(statuses)}, {len(autotune.trials(db))} trials in {time.monotonic() - began:.0f} s"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one trial")
    parser.add_argument("--trials", type=int, default=100_000, help="in all, at least")
    parser.add_argument("--each", type=int, default=200, help="trials of one job")
    parser.add_argument("--one-job", type=int, metavar="DEVICES")
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        for_real(f"{folder}/db") if options.real else (one_job if options.one_job else many_jobs)(
            options, f"{folder}/db"
        )


if __name__ == "__main__":
    main()
