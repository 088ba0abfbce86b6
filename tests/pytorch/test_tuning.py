"""`autotune.torch.tune`, and modules in job files and on the command line."""

import copy
import inspect
import json
import sys

import pytest
import torch
from torch import nn

import autotune
from autotune.cli import main
from autotune.ir.errors import UsageError
from autotune.kernels.loading import KernelFile
from autotune.torch import plans
from tests.pytorch.support import assert_close, compiled, regions_of

MODEL_FILE = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return (x @ x).relu()

def inputs(N=16):
    return (torch.rand(N, N),)
"""


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(24, 24) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu()
        return x.sort().values


def operators_run(function, *args):
    with torch.no_grad(), torch.profiler.profile() as profile:
        function(*args)
    return {event.name.removeprefix("aten::") for event in profile.events()}


def test_repeated_layers_are_tuned_once_and_calls_find_the_result():
    model, x = Repeated().eval(), torch.randn(8, 24)
    table = autotune.torch.tune(model, (x,), trials=3).set_index("region")
    assert table["calls"].to_dict() == {"addmm_relu_8x24": 3, "sort": 1}
    assert table["share"].sum() == pytest.approx(1)
    assert (table.loc["addmm_relu_8x24", ["eager", "default", "tuned"]] > 0).all()
    assert tuple(table.loc["sort", ["pytorch", "reason"]]) == (
        "sort",
        "autotune has no definition of it",
    )
    (step,) = regions_of(model, x)
    assert autotune.lookup(step.region.kernel, step.args).exact
    with torch.no_grad():
        assert_close(torch.compile(model, backend="autotune")(x), model(x))
    assert autotune.trials().groupby("kernel").size()["addmm_relu_8x24"] == 3


@pytest.mark.parametrize(
    ("fastest", "left"), [("none", set()), ("library", {"addmm"}), ("all", {"addmm", "relu"})]
)
def test_a_call_leaves_to_pytorch_what_was_faster_there(fastest, left, monkeypatch, tmp_path):
    monkeypatch.setattr(plans, "by_turns", lambda ways, *_: {n: 1 + (n != fastest) for n in ways})
    model, x = nn.Sequential(nn.Linear(24, 24), nn.ReLU()).eval(), torch.randn(8, 24)
    (row,) = autotune.torch.tune(model, (x,), trials=0).itertuples()
    assert set(filter(None, row.pytorch.split(", "))) == left
    (file := tmp_path / "records.json").write_text(autotune.export_records())
    autotune.import_records(file, db := tmp_path / "other.db")
    for fallback, expected in ((True, left), (False, set())):
        fast = compiled(model, fallback=fallback, db=db)
        with torch.no_grad():
            assert_close(fast(x), model(x))
        assert operators_run(fast, x) & {"addmm", "relu"} == expected


def test_the_budget_is_shared_by_time_spent():
    model, x = lambda x: ((x @ x).exp() @ x[:, :4]).sum(0) @ x[:4, :8], torch.rand(8, 8)
    plan = plans.Plan(autotune.Job(model, (x,), timeout=100), None)
    weights = 30, 10, 0.1
    plan.candidates = [(*found[:2], w) for found, w in zip(plan.candidates, weights, strict=False)]
    plan.search_seconds = 80
    assert [job.timeout for job in plan.jobs()] == [60, 20]


def test_training_tunes_the_backward_pass_and_leaves_the_model_alone():
    model, x = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout()), torch.randn(8, 6)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    table = autotune.torch.tune(model, (x,), timeout=1)
    assert any(name.startswith("mm") for name in table["region"])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.grad is None for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)


def test_a_model_is_tuned_for_a_device_that_its_tensors_are_not_on():
    table = autotune.torch.tune(
        torch.tanh, (torch.rand(50),), target="cuda", emulate=True, trials=2
    )
    assert table["tuned"].notna().all()
    assert set(autotune.trials()["objective"]) == {"device"}


@pytest.mark.slow
def test_through_ray():
    autotune.torch.tune(Repeated().eval(), (torch.randn(24, 8).T,), trials=2, ray="local")
    assert (autotune.trials()["status"] == "ok").any()


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["autotune", *map(str, words)])
    with pytest.raises(SystemExit) as caught:
        main()
    return caught.value.code or 0


def test_the_command_line_and_job_files_take_a_module(tmp_path, monkeypatch, capsys):
    (file := tmp_path / "net.py").write_text(MODEL_FILE)
    assert command(monkeypatch, "tune", file, "--trials", 1, "--json") == 0
    assert json.loads(capsys.readouterr().out)[0]["region"] == "mm_relu_16x16"
    (jobs := tmp_path / "jobs.toml").write_text(
        '[[job]]\nkernel = "net.py:Net"\nsizes = { N = 8 }\ntrials = 1'
    )
    assert ("Net N=8: mm_relu_8x8", "done") in [(r.name, r.status) for r in autotune.batch(jobs)]
    assert command(monkeypatch, "best", file) == 2
    assert "`Net` is a PyTorch module" in capsys.readouterr().err


def test_a_files_only_function_comes_before_its_module(tmp_path):
    (file := tmp_path / "net.py").write_text(f"{MODEL_FILE}\n\ndef double(x):\n    return 2 * x\n")
    assert (KernelFile(str(file)).name, KernelFile(f"{file}:Net").name) == ("double", "Net")


def test_wrong_calls():
    with pytest.raises(UsageError, match="must be a tuple"):
        autotune.torch.tune(nn.ReLU(), torch.ones(3))
    with pytest.raises(UsageError, match=r"autotune\.torch\.tune"):
        autotune.tune(nn.ReLU(), (torch.ones(3),))
    with pytest.raises(UsageError, match="did you mean `trials`"):
        autotune.torch.tune(nn.ReLU(), (torch.ones(3),), trails=1)
    with pytest.warns(RuntimeWarning, match="nothing is tuned"):
        assert autotune.torch.tune(lambda x: x, (torch.ones(3),)).empty


def test_inputs_keep_their_values_and_their_layout():
    x = torch.randn(4, 8)
    before, model = x.clone(), nn.Sequential(nn.ReLU(inplace=True), nn.LazyBatchNorm1d())
    assert len(autotune.torch.tune(model, (x[:, ::2],), trials=0))
    assert len(autotune.torch.tune(model, (x[:, ::2].detach().requires_grad_() * 1,), trials=0))
    assert torch.equal(x, before)
    assert regions_of(torch.exp, x[:, ::2])[0].args[0].stride() == (8, 2)


def test_the_public_names():
    promised = {
        "tune": "model inputs timeout trials db ray training dynamic",
        "op": "kernel backward",
    }
    for name, parameters in promised.items():
        found = list(inspect.signature(getattr(autotune.torch, name)).parameters)
        assert found[: len(parameters.split())] == parameters.split()
