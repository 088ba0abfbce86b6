import re
from pathlib import Path

import pytest

import autotune.transformations
from tests.support import module_from

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path):
    assert module_from(tmp_path / "example.py", code).autotune is autotune


def test_every_transformation_is_documented():
    documented = set(
        re.findall(r"^\| `(\w+)\(", (ROOT / "docs/transformations.md").read_text(), re.MULTILINE)
    )
    assert documented == set(autotune.transformations.__all__) - {"Schedule", "Transformation"}
