"""What later releases are held to: the public names, and the files that this one writes."""

import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer.main

import autotune
from autotune.cli import app
from autotune.kernels.api import aim
from examples import matmul
from tests.support import assert_agrees

FIXTURES = Path(__file__).parents[1] / "fixtures"
PARAMETERS = {
    "Job": "kernel args name target device emulate trials timeout patience sampler seed blas baseline only rules objective strategy",
    "GuidedSampler": "seed model",
    "Schedule": "steps names",
    "Record": "schedule seconds sizes origin baseline_seconds target device objective pinned",
    "TuningResult": "best trials",
    "JobResult": "job name device status reason progress best",
    "ablate": "k args schedule target db emulate objective",
    "batch": "jobs db ray timeout progress",
    "build": "k args target schedule emulate arch",
    "bundle": "folder kernels target db",
    "compare": "old new db threshold",
    "export_records": "db",
    "import_records": "path db",
    "kernel": "fn target db strict_fp bundle allow_tf32",
    "load_c": "path function defines include_dirs target db strict_fp bundle allow_tf32",
    "lookup": "k args target db emulate objective",
    "pin": "k args schedule target db emulate objective",
    "read_t1": "path target db",
    "read_t4": "path unit",
    "replay": "trials sampler seeds length prior",
    "report": "db",
    "sample": "k args target count seed arch blas objective",
    "template": "path function knobs where launch reference tolerance constants defines include_dirs flags",
    "write_t4": "trials path",
    "to_optuna": "storage db",
    "trials": "db knob_columns",
    "tune": "k args target trials timeout sampler seed db ray patience blas baseline only rules progress emulate objective strategy",
    "unpin": "k args target db emulate objective",
}
KERNEL_FLAGS = "--size --inputs -D -I --target --allow-tf32 --json"
FLAGS = {
    "tune": f"{KERNEL_FLAGS} --trials --timeout --sampler --seed --db --ray --blas --emulate --objective",
    "best": f"{KERNEL_FLAGS} --db --source --schedule --emulate --objective",
    "explain": f"{KERNEL_FLAGS} --arch --db --emulate --objective",
    "check": f"{KERNEL_FLAGS} --arch --count --seed --objective",
    "pin": f"{KERNEL_FLAGS} --db --schedule --remove --emulate --objective",
    "ablate": f"{KERNEL_FLAGS} --db --schedule --emulate --objective",
    "bundle": "--size --inputs -D -I --target --objective --db --arch -o",
    "batch": "--db --ray --timeout --json",
    "report": "--db -o",
    "export": "--db -o --csv --optuna",
    "compare": "--db --threshold --json",
    "import": "--db --json",
    "doctor": "--db --json",
}


def test_the_public_names_and_their_parameters():
    assert set(autotune.__all__) == {*PARAMETERS, "AutotuneError", "Built", "Kernel"}
    for name, promised in PARAMETERS.items():
        assert (
            list(inspect.signature(getattr(autotune, name)).parameters)[: len(promised.split())]
            == promised.split()
        )


def test_names_that_came_after_the_first_release():
    for item, names in (
        (autotune.tune, "experiment devices energy wait"),
        (autotune.Job, "experiment devices energy portability"),
        (autotune.batch, "wait portability"),
        (autotune.Record, "default_seconds gain_interval experiment baseline_is_estimate"),
    ):
        assert set(names.split()) <= inspect.signature(item).parameters.keys()
    for name in ("default_seconds", "gain", "gain_interval", "baseline_is_estimate"):
        assert isinstance(getattr(autotune.TuningResult, name), property)
    tune = typer.main.get_command(app).commands["tune"]
    assert any("--experiment" in parameter.opts for parameter in tune.params)


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(app).commands
    assert commands.keys() == FLAGS.keys()
    for name, promised in FLAGS.items():
        assert set(promised.split()) <= {flag for p in commands[name].params for flag in p.opts}


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_stored_schedule_replays(target):
    schedule, args = (
        autotune.Schedule.from_json((FIXTURES / f"v1-{target}.json").read_text()),
        matmul.inputs(37),
    )
    built = autotune.build(
        matmul.matmul, args, target=target, schedule=schedule, emulate=target != "cpu"
    )
    assert len(schedule.steps) > 5
    assert_agrees(built, matmul.matmul, args)


def test_a_stored_database_opens_whole_and_is_found_by_its_kernel(database, tmp_path, monkeypatch):
    from dataclasses import replace

    from autotune.targets import machine

    shutil.copy(FIXTURES / "v1.db", database)
    trials = autotune.trials()
    assert list(trials["number"]) == list(range(4))
    assert "IR after" in autotune.report()
    assert autotune.export_records() == (FIXTURES / "v1-records.json").read_text()
    assert autotune.import_records(FIXTURES / "v1-records.json", tmp_path / "new.db")["added"] == 1
    there = replace(machine.host(), device=trials["device"][0])
    monkeypatch.setattr(machine, "host", lambda: there)
    assert autotune.lookup(matmul.matmul, matmul.inputs(64), target="cpu").exact


def test_a_record_for_device_arrays_keeps_its_key():
    def double(x):
        return 2 * x

    for x, objective in ((autotune.testing.device_array(np.ones(4)), None), (np.ones(4), "device")):
        _, call, target = aim(double, (x,), "cuda", emulate=True, objective=objective)
        assert call.key(target).fingerprint == "7046e1ec17381b471aab63600c54dc08"
