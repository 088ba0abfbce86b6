"""What a batch costs its driver. The workers are STAND-INS that only sleep; Ray plays no part.

The dispatcher, the search, Optuna and the database are the real ones. With `--real`, fifty small
jobs run on the CPU instead.

Run from the repository's root: python -m benchmarks.driver
"""

import argparse
import hashlib
import math
import tempfile
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import autotune
from autotune.batches.dispatch import Dispatcher
from autotune.kernels.api import prepare
from autotune.measure.pools import Pool, Processor
from autotune.measure.workload import Measurement, Status
from autotune.results.database import Database
from autotune.search import candidates
from autotune.search.optuna_trials import quiet_optuna
from autotune.search_spaces.choosers import MovesChooser
from autotune.search_spaces.space import Space
from examples import matmul, softmax, stencil, triangular


class StandIns:
    """Devices, and their timers. Every candidate is one real matmul's, with other knobs."""

    def __init__(self, count, seconds):
        _, call = prepare(matmul.matmul, matmul.inputs(512))
        self.target = replace(call.target("cpu"), device="stand-in")
        self.model = candidates.drawn(Space(call.program, self.target.cpu), self.target, {})
        self.count, self.seconds, self.trials = count, seconds, 0

    def processors(self, target, emulate):
        return [Processor(str(n), "device", self.target) for n in range(self.count)]

    def lease(self, processor):
        return nullcontext(Pool(self.target, self, self.submit, 3))

    def submit(self, function, space, target, wanted):
        result = {} if function is candidates.described else self.model
        if function is candidates.drawn:
            knobs = {knob.name: MovesChooser(wanted).pick(knob) for knob in self.model.offered}
            result = replace(
                result, knobs=knobs, digest=hashlib.md5(repr(knobs).encode()).hexdigest()
            )
        future = Future()
        future.set_result(result)
        return future

    def measure(self, binary, best, deadline, rival):
        time.sleep(self.seconds)
        self.trials += 1
        return Measurement(Status.OK, (0.5 + 0.4 * math.sin(self.trials),))

    def retime(self, binaries, budget, deadline):
        return [Measurement(Status.OK, (0.1,)) for _ in binaries]

    def load(self, workload, deadline):
        return 1.0

    def allow(self, seconds):
        pass

    def facts(self, *_):
        return {}

    peaks = facts


def resident_mebibytes():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def with_stand_ins(options, db):
    devices = StandIns(options.devices, options.seconds)
    count = math.ceil(options.trials / options.each / options.devices) * options.devices
    jobs = [
        autotune.Job(
            matmul.matmul,
            lambda n=n: matmul.inputs(8 + n),
            target="cpu",
            trials=options.each,
            seed=n,
        )
        for n in range(count)
    ]
    marks = [(0, time.process_time())]

    def note(state):
        if devices.trials >= marks[-1][0] + options.trials // 10:
            marks.append((devices.trials, time.process_time()))
            cost = 1000 * (marks[-1][1] - marks[-2][1]) / (marks[-1][0] - marks[-2][0])
            print(f"| {devices.trials} | {cost:.1f} | {resident_mebibytes():.0f} |", flush=True)

    print("| Trials | Driver's CPU a trial (ms) | Memory (MiB) |\n|--:|--:|--:|")
    began = time.monotonic()
    with quiet_optuna():
        results = Dispatcher(jobs, devices, Database(db), math.inf).run(note)
    assert {result.status for result in results} == {"done"}, results
    busy = devices.trials * options.seconds / (time.monotonic() - began) / options.devices
    print(f"\n{options.devices} stand-in devices at {options.seconds} s a trial: {busy:.1%} busy")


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
    parser.add_argument("--devices", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one trial")
    parser.add_argument("--trials", type=int, default=10_000, help="in all, at least")
    parser.add_argument("--each", type=int, default=80, help="trials of one job")
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        for_real(f"{folder}/db") if options.real else with_stand_ins(options, f"{folder}/db")


if __name__ == "__main__":
    main()
