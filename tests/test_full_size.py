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


def test_the_demo_confirms_a_much_smaller_gap_at_no_cost(tmp_path):
    result = raysearch("demo", "--out", tmp_path / "run")
    chosen, erm = result["test"]["selected"], result["test"]["erm"]
    assert result["erm"]["noise_floor"]["p_value"] < 0.05
    assert result["test"]["verdict"]["confirmed"]
    # Seeds 0 to 3 leave 32 to 71% of the gap, and all but seed 2 are confirmed.
    assert chosen["avg_gap"] <= erm["avg_gap"] * 0.75 and chosen["wf1"] >= erm["wf1"]


@needs_shared
def test_the_recommended_spec_claims_no_gain_on_real_speech_whose_gaps_are_noise(tmp_path):
    small = "--set=model.encoder=openai/whisper-tiny"
    result = raysearch("search", "recommended-cpu", REAL_SPEECH, small, "--out", tmp_path / "run")
    assert (result["done"], result["failed"]) == (4, [])
    assert result["probes"] >= 200
    rows = (result["erm"], result["head"], result["plain_head"], *result["front"])
    (chosen,) = {row["wf1"] for row in rows if row["checkpoint"] == result["choice"]["checkpoint"]}
    assert chosen >= result["erm"]["wf1"] - 1 >= 64
    report = (tmp_path / "run/report.html").read_text()
    assert "keeps plain training" in report or "Nothing is confirmed yet" in report
    assert "Unseen data has not confirmed this" in report and "German and Polish have one speaker per gender" in report


@needs_shared
def test_the_papers_method_on_real_speech_as_a_job_with_two_workers_a_trial(spec_path, tmp_path):
    with started_cluster(tmp_path) as cluster:
        layout = ["--set=resources.workers_per_trial=2", "--set=search.trials=4"]
        done = cluster.submit(spec_path, REAL_SPEECH, *layout, "--out", tmp_path / "run")
    assert done.returncode == 0, done.stdout[-3000:]
    result = raysearch("status", tmp_path / "run")
    assert (result["done"], result["failed"]) == (4, [])
    assert result["front"][0]["wf1"] >= 60
