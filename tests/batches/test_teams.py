"""Several devices on one job, on this machine: emulated GPUs, and stand-ins where times must be known."""

import math
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.batches.dispatch import Dispatcher
from autotune.measure.pools import Pool, WorkerLost
from autotune.measure.workload import Measurement, Status
from autotune.results import schema
from autotune.results.database import Database
from autotune.results.location import warn_if_on_network
from autotune.transformations import KnobValues, Schedule
from benchmarks.driver import jobs_of
from benchmarks.stand_ins import Recorder, StandIns
from tests import kernels
from tests.batches.test_storage import assert_whole


def test_one_job_uses_several_gpus_of_this_machine():
    result = autotune.tune(
        kernels.scale, kernels.pair(), target="cuda", emulate=True, trials=12, devices=2
    )
    assert set(result.trials["timed_on"]) == {"gpu 0", "gpu 1"}
    assert_whole(None, 1, 12)
    with pytest.raises(autotune.AutotuneError, match=r'`devices` must be .* or "all"'):
        autotune.tune(kernels.scale, kernels.pair(), devices=0)


class Cards(StandIns):
    """Card n is n + 1 times as slow as the first, and the `lost` one dies at its third trial."""

    def __init__(self, count, lost=None):
        super().__init__(count, 0.02)
        self.lost, self.timed, self.finals = lost, Counter(), []

    def submit(self, *call):
        """Each candidate's binary and schedule carry its digest, which decides its time."""
        found, future = super().submit(*call).result(), Future()
        if hasattr(found, "binary"):
            wanted = call[-1]
            code = wanted.steps[0].knobs["code"] if getattr(wanted, "steps", ()) else found.digest
            schedule = Schedule((KnobValues.of({"code": code}),))
            found = replace(found, schedule=schedule, binary=replace(found.binary, processor=code))
        future.set_result(found)
        return future

    @contextmanager
    def lease(self, processor):
        yield Pool(
            self.target, Card(self, int(processor.node)), self.submit, 3, label=processor.node
        )


def true_seconds(digest):
    return 1 + int(digest[:4], 16) / 2**16


class Card:
    def __init__(self, cards, number):
        self.cards, self.number = cards, number

    def __getattr__(self, name):
        return getattr(self.cards, name)

    def timed(self, binary):
        return Measurement(Status.OK, (true_seconds(binary.processor) * (1 + self.number),) * 9)

    def measure(self, binary, best, deadline, rival):
        self.cards.timed[self.number] += 1
        if self.number == self.cards.lost and self.cards.timed[self.number] == 3:
            raise WorkerLost("gone")
        time.sleep(self.cards.seconds)
        return replace(self.timed(binary), rival=rival and self.timed(rival))

    def load(self, workload, deadline):
        return 99.0

    def retime(self, binaries, budget, deadline):
        self.cards.finals.append(self.number)
        return list(map(self.timed, binaries))


def run(jobs, devices, database):
    results = Dispatcher(jobs, devices, Database(database), math.inf).run(lambda _: None)
    assert {(result.status, result.reason) for result in results} == {("done", "")}
    return results


@pytest.mark.parametrize("lost", [None, 2, 0])
def test_cards_of_unlike_speed_give_one_scale_and_a_loss_costs_no_trial(lost, database):
    cards = Cards(4, lost)
    (result,) = run(jobs_of([0], 120, "all"), cards, database)
    trials = autotune.trials()
    assert list(trials["number"]) == list(range(120))
    assert len(set(trials["timed_on"])) == 4
    assert len(set(cards.finals)) == 1
    digests = [row["digest"] for row in Database(database).read(schema.trials.select())]
    truth = np.array(list(map(true_seconds, digests)))
    assert trials["seconds"].to_numpy() / truth == pytest.approx(
        result.best.seconds / truth.min(), rel=0.03
    )


def test_idle_devices_go_to_a_job_unless_it_forbids_that(database):
    run([*jobs_of([0], 60, None), *jobs_of([1], 60, 1), *jobs_of([2], 2, None)], Cards(4), database)
    used = autotune.trials().groupby(autotune.trials()["sizes"].map(str))["timed_on"].nunique()
    assert sorted(used) == [1, 1, 3]


def test_a_search_on_its_node_shares_its_study_with_another_driver(database):
    class Intruded(Recorder):
        def measure(self, *arguments):
            if self.trials == 3:
                run(jobs_of([0], 9), StandIns(1, 0), database)
            return super().measure(*arguments)

    run(jobs_of([0], 15), Intruded(1, 0), database)
    assert list(autotune.trials()["number"]) == list(range(15))


def test_sqlite_on_a_network_file_system_gets_a_warning(tmp_path, recwarn):
    (mounts := tmp_path / "mounts").write_text(
        "a / ext4 rw 0 0\nb /team\\040home nfs4 rw 0 0\nc /team\\040home/fast tmpfs rw 0 0\n"
    )
    for name in ("/team home/fast/a.db", "/team homework/b.db", "/team home/x/c.db"):
        warn_if_on_network(tmp_path / name, mounts)
    (warning,) = recwarn
    assert "c.db is on a network file system (nfs4)" in str(warning.message)
