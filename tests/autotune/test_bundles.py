"""A bundle is used in new processes, which have no compiler, no database and nowhere to write."""

import json
import os
import shutil

import numpy as np
import pytest

import autotune
from autotune.ir.errors import BundleError, UsageError
from autotune.kernels.bundles.reading import Bundle
from autotune.targets.processor import instruction_sets, instruction_sets_here
from autotune.transformations import LoopUnrolling, Normalization, Schedule
from tests import kernels
from tests.support import module_from, output_of, python, random

MODULE = """
import numpy as np, autotune

WEIGHT = 0.5

def mean(a, b):
    return WEIGHT * (a + b)

@autotune.kernel
def blur(x, gain):
    return mean(x[1:], x[:-1]) * gain

@autotune.kernel
def flat(x, n):
    for i in range(n):
        for j in range(n):
            x[i * n + j] += i
    return x

@autotune.kernel
def folded(x):
    return x.reshape(-1, x.shape[0]).sum(axis=0)
"""
C_FILE = '#include "step.h"\nvoid ramp(int n, int m, double *x) { for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i * m + j] += STEP * i; }'
START = """
import sys, warnings, numpy as np, autotune, shipped
from shipped import *
warnings.simplefilter("error")
def check(kernel, *args):
    copies = [np.copy(a) if np.ndim(a) else a for a in args]
    np.testing.assert_allclose(kernel(*args), kernel.python_function(*copies))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    shipped = module_from(folder / "shipped.py", MODULE)
    (folder / "ramp.c").write_text(C_FILE)
    (folder / "step.h").write_text("#define STEP 2\n")
    args, db = (random(300, 200), random(200)), folder / "results.db"
    schedule = autotune.sample(shipped.blur, args, target="cpu", count=1, seed=3)[0]
    autotune.pin(shipped.blur, args, schedule, target="cpu", db=db)
    pairs = [
        (shipped.blur, args),
        (shipped.flat, (random(81), 9)),
        (shipped.folded, (random(4, 6),)),
    ]
    pairs.append((autotune.load_c(folder / "ramp.c"), (8, 9, random(72))))
    autotune.bundle(folder / "kernels", pairs, target="cpu", db=db)
    db.unlink()
    return folder


@pytest.fixture
def site(made, tmp_path):
    """The program, installed somewhere else."""
    return shutil.copytree(made, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))


def bare(site):
    nowhere = site / "ramp.c" / "nowhere"
    return {
        "PATH": "",
        "AUTOTUNE_CACHE": nowhere,
        "TMPDIR": nowhere,
        "AUTOTUNE_BUNDLE": site / "kernels",
    }


def test_any_size_runs_with_nothing_else(site):
    (site / "shipped.py").write_text(f"# A comment changes nothing.\n{MODULE}")
    script = """
for rows, columns, gains in (300, 200, 200), (77, 1501, 1501), (2, 3, 3), (1, 5, 5), (0, 4, 4), (9, 0, 0), (9, 7, 1), (9, 1, 6):
    check(blur, np.random.rand(rows, columns), np.random.rand(gains))
check(blur, np.random.rand(40, 30).T, np.random.rand(40))
for n in 9, 12, 0:
    check(flat, np.zeros(n * n), n)
check(folded, np.random.rand(4, 6))
try:
    flat(x := np.zeros(8), 3)
except IndexError:
    assert not x.any()
    print("refused")
ramp = autotune.load_c("ramp.c")
for n, m in (8, 9), (3, 70), (1, 1):
    ramp(n, m, x := np.zeros(n * m))
    assert (x == 2 * np.arange(n).repeat(m)).all()
print(blur.explain(np.ones((300, 200)), np.ones(200)), blur.explain(np.ones((50, 20)), np.ones(20)))
assert not {"sqlalchemy", "autotune.transformations", "autotune.targets.codegen.host"} & set(sys.modules)
"""
    said = output_of(site, START + script, **bare(site))
    for part in (
        "refused",
        "exact record, pinned",
        "for these sizes",
        "at run time",
        instruction_sets_here()[-1],
    ):
        assert part in said


def test_a_lesser_processor_gets_its_own_code(site):
    script = """
from autotune.targets import processor
processor.cpu_facts()["flags"] = list(processor.instruction_sets().values())[-1].flags
check(blur, np.random.rand(300, 200), np.random.rand(200))
print(blur.explain(np.ones((300, 200)), np.ones(200)))
"""
    assert list(instruction_sets())[-1] in output_of(site, START + script, **bare(site))


def test_what_it_lacks_is_said(site):
    script = """
with warnings.catch_warnings(record=True, action="always") as caught:
    check(folded, np.random.rand(5, 7))
assert "plain Python" in str(caught[-1].message)
blur(np.ones((3, 3), "float32"), np.ones(3))
"""
    error = python(site, START + script, **bare(site)).stderr
    assert "BundleError: the bundle" in error
    assert "no code for this call of `blur`" in error


@pytest.mark.parametrize(
    ("file", "old", "new", "script"),
    [
        ("shipped.py", "* gain", "/ gain", "blur(np.ones((300, 200)), np.ones(200))"),
        ("shipped.py", "a + b", "a - b", "blur(np.ones((1, 2)), np.ones(2))"),
        (
            "shipped.py",
            "",
            "",
            "blur(x := np.ones((9, 9)), x[0]); shipped.WEIGHT = 1; blur(x, x[0])",
        ),
        ("step.h", "2", "3", "autotune.load_c('ramp.c')"),
        ("ramp.c", "+=", "-=", "autotune.load_c('ramp.c')"),
    ],
)
def test_old_code_never_runs(site, file, old, new, script):
    (site / file).write_text((site / file).read_text().replace(old, new))
    assert "is stale" in python(site, START + script, **bare(site)).stderr


def test_damage_to_any_file_is_reported(site):
    files = sorted((site / "kernels").iterdir())
    for file in files:
        whole = file.read_bytes()
        for damaged in (whole[: len(whole) // 2], b"", files[file is files[0]].read_bytes(), None):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(BundleError, match=r"is damaged|there is no bundle"):
                Bundle(site / "kernels")
        file.write_bytes(whole)
    manifest = json.loads((site / "kernels/bundle.json").read_text())
    (site / "kernels/bundle.json").write_text(json.dumps(manifest | {"release": "0"}))
    with pytest.raises(BundleError, match="another release"):
        Bundle(site / "kernels")


def test_a_bundle_replaces_only_a_bundle(tmp_path):
    folder, args = tmp_path / "kernels", kernels.pair()
    kernel = autotune.kernel(kernels.scale, "cpu", bundle=folder)
    autotune.bundle(folder, [(kernel, args)])
    before = set(os.listdir(folder))
    autotune.pin(kernel, args, Schedule((Normalization(), LoopUnrolling("j", 2))))
    autotune.bundle(folder, [(kernel, args)])
    assert before - set(os.listdir(folder))
    assert "LoopUnrolling(j" in kernel.explain(*args)
    assert "from the bundle" in kernel.explain(*args)
    (folder / "notes.txt").write_text("mine")
    for wrong in (
        {},
        {"kernels": [kernel], "folder": tmp_path / "new"},
        {"db": tmp_path / "none.db", "folder": tmp_path / "new"},
    ):
        with pytest.raises(UsageError):
            autotune.bundle(**{"folder": folder, "kernels": [(kernel, args)]} | wrong)
    assert (folder / "notes.txt").read_text() == "mine"


def test_gpu_code_is_picked_by_architecture(site):
    script = "import sys; from autotune.cli import main; sys.argv[1:] = 'bundle gpu.py --target cuda --emulate --objective device --arch sm_80 -o on_gpu'.split(); main()"
    (site / "gpu.py").write_text(
        "import numpy as np\ndef f(x):\n    return (x * x).sum(axis=1)\ndef inputs():\n    return (np.ones((40, 50)),)\n"
    )
    output_of(site, script)
    listed = json.loads((site / "on_gpu/bundle.json").read_text())["kernels"]
    assert [entry["code"].rpartition(" ")[2] for entry in listed] == ["sm_80", "sm_90"]
    script = """
    import numpy as np, autotune, gpu
    kernel = autotune.kernel(gpu.f)
    for shape in (40, 50), (7, 333):
        x = autotune.testing.device_array(a := np.random.rand(*shape))
        assert "sm_90, from the bundle" in kernel.explain(x)
        assert np.allclose(kernel(x).get(), gpu.f(a))
    """
    output_of(site, script, AUTOTUNE_BUNDLE=site / "on_gpu")


def test_it_builds_for_cards_that_are_not_here(tmp_path, compiled_dialect):
    folder = autotune.bundle(
        tmp_path / "kernels", [(kernels.scale, (np.ones((99, 99)),) * 2)], compiled_dialect
    )
    assert len(json.loads((folder / "bundle.json").read_text())["kernels"]) >= 1 + (
        compiled_dialect == "cuda"
    )
    assert sum(file.suffix in (".cubin", ".hsaco") for file in folder.iterdir()) >= 3


def test_a_header_is_checked_wherever_it_is_found(tmp_path):
    (tmp_path / "f.c").write_text('#include "gain.h"\nvoid f(double *x) { x[0] *= GAIN; }')
    for place, gain in (("old", 2), ("moved", 2), ("new", 3)):
        (tmp_path / place / "include").mkdir(parents=True)
        (tmp_path / place / "include/gain.h").write_text(f"#define GAIN {gain}")

    def load(place, **options):
        return autotune.load_c(
            tmp_path / "f.c", include_dirs=[tmp_path / place / "include"], **options
        )

    folder = autotune.bundle(tmp_path / "kernels", [(load("old"), (np.ones(1),))], "cpu")
    assert "from the bundle" in load("moved", bundle=folder).explain(np.ones(1))
    with pytest.raises(BundleError, match=r"new/include/gain\.h has changed"):
        load("new", bundle=folder)
