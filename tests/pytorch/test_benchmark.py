import pytest

from benchmarks import torch_models
from tests.pytorch.test_tuning import MODEL_FILE


@pytest.mark.slow
def test_the_benchmark_of_models_runs(tmp_path, capsys):
    (file := tmp_path / "net.py").write_text(MODEL_FILE)
    torch_models.main([str(file), "--seconds", "1", "--rounds", "1"])
    assert "Tuned over Inductor" in capsys.readouterr().out
