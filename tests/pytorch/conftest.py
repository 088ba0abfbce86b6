import importlib.util
import os

import pytest

# In CI a missing PyTorch is a failure.
if not importlib.util.find_spec("torch") and not os.environ.get("CI"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def fresh_torch():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
