"""Where functions come from, what they read from around them, and what is refused."""

import codecs
import linecache

import numpy as np
import pytest

import autotune
from autotune.ir.fingerprints import fingerprint
from tests.support import agrees, module_from, program_of

DOUBLE = """\
FACTOR = 2
def f(x):
    # größer → ∑
    for i in range(len(x)):
        x[i] *= FACTOR
"""


@pytest.mark.parametrize(
    "saved",
    [
        DOUBLE.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + DOUBLE.encode(),
        DOUBLE.replace("    ", "\t").encode(),
        ("# coding: latin-1\n" + DOUBLE).encode("latin-1", "ignore"),
        DOUBLE.rstrip().encode(),
    ],
    ids=["crlf", "bom", "tabs", "latin-1", "no final newline"],
)
def test_files_as_people_save_them(saved, tmp_path):
    agrees(module_from(tmp_path / "saved.py", saved).f, np.ones(3))


def test_a_notebook_cell(monkeypatch):
    name, namespace = "<ipython-input-3-abc>", {}
    monkeypatch.setitem(linecache.cache, name, (len(DOUBLE), None, DOUBLE.splitlines(True), name))
    exec(compile(DOUBLE, name, "exec"), namespace)
    agrees(namespace["f"], np.ones(3))


def test_a_function_without_source_is_refused():
    namespace = {}
    exec(DOUBLE, namespace)
    with pytest.raises(autotune.AutotuneError, match="file or a notebook cell"):
        autotune.kernel(namespace["f"])(np.ones(3))


def test_a_file_edited_after_the_import_is_never_mistaken_for_the_function(tmp_path):
    path = tmp_path / "edited.py"
    early, late = (module_from(path, DOUBLE).f for _ in range(2))
    compiled = autotune.kernel(early)
    path.write_text(DOUBLE.replace("*=", "+=") + "\n", encoding="utf-8")
    x = np.ones(1)
    compiled(x)
    assert x[0] == 2
    with pytest.raises(autotune.AutotuneError, match="has changed"):
        autotune.kernel(late)(x)


def test_changed_constants_are_noticed(tmp_path):
    source = """
    import numpy as np
    FACTOR, TAPS, TABLE = 2, [1, 2], np.arange(3.0)
    def f(x):
        for i in range(len(x)):
            x[i] = FACTOR * TABLE[i] + TAPS[i % 2]
    """
    module = module_from(tmp_path / "constants.py", source)
    compiled = autotune.kernel(module.f)
    for change in (
        "pass",
        "FACTOR = 2.5",
        "TAPS[1] = 9",
        "TABLE[1] = -4",
        "TABLE = np.ones(5, int)",
    ):
        exec(change, vars(module))
        found, expected = np.zeros((2, 3))
        compiled(found)
        module.f(expected)
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_any_identifier(target, tmp_path):
    source = """
    def int(double, größe, 数, fault, threadIdx):
        for __global_ in range(fault):
            static = double[__global_]
            exp = static + threadIdx
            größe[__global_] = exp
            数[__global_] = exp * static
    """
    function = module_from(tmp_path / 'odd "name" %s.py', source).int
    args = np.arange(4.0), np.zeros(4), np.zeros(4), 4, 1.5
    autotune.build(function, args, target=target, emulate=target != "cpu")(*args)
    assert args[2].tolist() == [0, 2.5, 7, 13.5]


def test_the_fingerprint_ignores_names_and_sizes_but_nothing_else(tmp_path):
    def identity(name, source, x):
        function = module_from(tmp_path / f"{name}.py", source).f
        return fingerprint(autotune.kernel(function).definition.bind((x,)).lifted.program)

    original = identity("a", DOUBLE, np.ones(3))
    renamed = DOUBLE.replace("x", "data").replace("[i]", "[row]").replace(" i ", " row ")
    assert identity("b", "# a comment\n" + renamed, np.ones(9)) == original
    assert identity("c", DOUBLE.replace("= 2", "= 3"), np.ones(3)) != original
    assert identity("d", DOUBLE.replace("*=", "+="), np.ones(3)) != original
    assert identity("e", DOUBLE, np.ones(3, np.float32)) != original


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("input(x)", "cannot be called in a kernel"),
        ("y = {1, 2}", "Set"),
        ("with x: pass", "`with` can only"),
        ("x[0] = missing", "`missing` is not defined"),
        ("x[0.5] = 1", "an integer is needed"),
        ("x[0, 0] = 1", "2 subscripts for an array of rank 1"),
        ("n, m = x.shape", "cannot unpack 1 values into 2 names"),
        ("f(x)", "recursion"),
    ],
)
def test_refusals_name_file_line_and_construct(line, message, tmp_path):
    function = module_from(tmp_path / "refused.py", f"def f(x):\n    x[0] = 1\n    {line}\n").f
    with pytest.raises(autotune.AutotuneError, match=f"refused.py:3: `.*{message}"):
        program_of(function, (np.zeros(3),))
