"""The demo and the real corpus at their real size."""

import json
import subprocess

import pytest

from tests.support.cluster import RAYSEARCH, started_cluster
from tests.support.corpus import SHARED, needs_shared

pytestmark = pytest.mark.slow
REAL_SPEECH = f"--set=data.manifest={SHARED / 'three-languages/manifest.csv'}"


def raysearch(*arguments):
    return json.loads(subprocess.run([*RAYSEARCH, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def test_the_demo_finds_a_fairer_checkpoint_on_two_of_three_seeds(tmp_path):
    def holds(result):
        chosen, erm, test = result["selected"], result["erm"], result["test"]
        on_dev = (
            chosen["lambda"] > 0 and chosen["avg_gap"] <= erm["avg_gap"] * 2 / 3 and chosen["wf1"] >= erm["wf1"] - 8
        )
        return on_dev and test["selected"]["avg_gap"] < test["erm"]["avg_gap"] and erm["noise_floor"]["p_value"] < 0.05

    assert sum(holds(raysearch("demo", f"--seed={seed}", "--out", tmp_path / str(seed))) for seed in range(3)) >= 2


@needs_shared
def test_the_cpu_spec_on_real_speech(spec_path, tmp_path):
    result = raysearch("search", spec_path, REAL_SPEECH, "--out", tmp_path / "run")
    assert (result["done"], result["failed"]) == (12, [])
    assert result["front"][0]["wf1"] >= 65
    assert "German and Polish have one speaker per gender" in (tmp_path / "run/report.html").read_text()


@needs_shared
@pytest.mark.parametrize("workers", [1, 2])
def test_the_same_search_as_a_job(spec_path, tmp_path, workers):
    with started_cluster(tmp_path) as cluster:
        done = cluster.submit(
            spec_path, REAL_SPEECH, f"--set=resources.workers_per_trial={workers}", "--out", tmp_path / "run"
        )
    assert done.returncode == 0, done.stdout[-3000:]
    result = raysearch("status", tmp_path / "run")
    assert (result["done"], result["failed"]) == (12, [])
    assert result["front"][0]["wf1"] >= 60
