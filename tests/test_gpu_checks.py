"""The logic of `make test-gpu`, scaled down."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks import gpu
from benchmarks.step_settings import LAMBDA, plain_spec
from raysearch.config.loading import load_spec
from tests.support.corpus import ROOT

NOT_NEEDED = "pydantic mistral_common av ruamel platformdirs tenacity moocore ftfy ray deepspeed optuna bitsandbytes"
NOT_NEEDED += " rapidfuzz"


def test_its_plain_settings_are_the_real_ones(tmp_path):
    def assert_same(plain, real):
        for name, value in vars(plain).items():
            if isinstance(value, SimpleNamespace):
                assert_same(value, getattr(real, name))
            else:
                assert callable(value) or value == getattr(real, name), name

    model = {"backbone": "qwen2-audio", "name": tmp_path}
    real = load_spec({"model": model, "objective": {"mode": "fixed", "lambda": LAMBDA}})
    assert_same(plain := plain_spec(tmp_path.resolve(), "float32", 64), real)
    sums, counts = np.array([[3.0, 1.0, 0.0]]), np.array([[2.0, 4.0, 0.0]])
    assert (plain.new_objective().weights(sums, counts) == real.new_objective().weights(sums, counts)).all()


def test_each_check_can_fail():
    step = {"loss_difference": 0.2, "gradient_difference": 0.3, "careful_gradient_difference": 0.1}
    shared = {"checkpoints": 2, "failed": [], "devices": [["cuda:0", "cuda:1"], ["cuda:0", "cuda:0"]]}
    found = gpu.verdicts(step, {"measured": 3, "estimate": 2}, {3: 0.2}, {"checkpoints": 1, "failed": []}, shared)
    assert list(found.values()) == [False] * 6
    assert gpu.has_own_devices({"devices": [["cuda:1", "cuda:0"]]}) and not gpu.has_own_devices({"devices": []})


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so_and_fails(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu"])
    with pytest.raises(SystemExit, match="1"):
        gpu.main()
    assert "need a GPU" in capsys.readouterr().err


@pytest.mark.thorough
def test_it_passes_without_the_products_other_libraries(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({NOT_NEEDED.split()}))")
    command = [sys.executable, "-m", "benchmarks.gpu", "--scaled", "--json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, stdout=subprocess.PIPE)
    found = json.loads(done.stdout)
    assert (done.returncode, list(found["passed"].values()), found["search"]) == (0, [True] * 3, None), found


@pytest.mark.thorough
def test_its_deepspeed_engine_takes_plain_torchs_steps():
    assert gpu.engine_differences() == pytest.approx({2: 0, 3: 0}, abs=1e-3)


@pytest.mark.thorough
def test_its_search_runs():
    assert gpu.has_run(gpu.search())


@pytest.mark.thorough
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_its_search_on_two_ranks_notes_each_ones_device():
    searched = gpu.search(ranks=2)
    assert gpu.has_run(searched) and {tuple(devices) for devices in searched["devices"]} == {("cpu", "cpu")}
