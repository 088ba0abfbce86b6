"""The docs cannot rot: their examples run, and their generated parts are up to date."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import autotune
from autotune.cli import app, main
from docs.generate import up_to_date
from tests.support import module_from

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_examples_run(code, tmp_path):
    if "import torch" in code and not os.environ.get("CI"):
        pytest.importorskip("torch")
    if "@defines" in code:  # it would change the table of functions for later tests
        (tmp_path / "example.py").write_text(code)
        subprocess.run([sys.executable, tmp_path / "example.py"], check=True)
    else:
        assert module_from(tmp_path / "example.py", code).autotune is autotune


@every_page
def test_generated_parts_are_up_to_date(page):
    assert page.read_text() == up_to_date(page.read_text()), "run: python -m docs.generate"


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in {re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles}


def test_the_walkthrough_prints_what_it_shows():
    text = "\n".join(blocks(ROOT / "docs/walkthrough.md", "pycon"))
    test = doctest.DocTestParser().get_doctest(text, {}, "walkthrough", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_commands_print_what_is_shown(tmp_path, monkeypatch, capsys):
    page, shown = ROOT / "docs/commands.md", set()
    for name, content in re.findall(r"```\w+ (\S+)\n(.*?)```", page.read_text(), re.DOTALL):
        (tmp_path / name).write_text(content)
    shutil.copy(ROOT / "examples/matmul.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    for sample in "".join(blocks(page, "console")).split("$ ")[1:]:
        command, _, expected = sample.partition("\n")
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with pytest.raises(SystemExit) as caught:
            main()
        found = capsys.readouterr().out
        assert not caught.value.code
        # Only times and ratios may differ.
        expected, found = (
            re.sub(r" *[\d.]+( [um]?s\b|x )|[\d.]+x$", "#", t, flags=re.M)
            for t in (expected, found)
        )
        # A ratio has lost the space before it, so an ellipsis that may stand for one must too.
        expected = expected.replace(": ...", ":...")
        assert doctest.OutputChecker().check_output(expected, found, doctest.ELLIPSIS), found
        shown.add(sys.argv[1])
    assert shown == typer.main.get_command(app).commands.keys()
