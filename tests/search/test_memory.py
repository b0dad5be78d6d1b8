"""Searches that build a new model for every trial, with weights so large that one left behind would show."""

import shutil
import subprocess
import time

import pytest
import transformers

from raysearch.runs.folder import RunFolder
from tests.support.cluster import MARK, RAYSEARCH, marked_processes, started_cluster
from tests.support.sessions import as_flags

RANKS, MB = (1, 2, 3, 4, 6), 2**20


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def enlarged(settings, folder):
    """With unused tokens, or a classifier's unused positions: they add weights, and no activations."""
    key = {"classifier": "model.encoder", "composed": "model.lm"}.get(settings["model.backbone"], "model.name")
    config = transformers.AutoConfig.from_pretrained(shutil.copytree(settings[key], folder))
    if key == "model.encoder":
        config.max_source_positions = 20_000_000 // config.d_model
    else:
        text = getattr(config, "thinker_config", config).get_text_config()
        text.vocab_size = (20_000_000 if key == "model.lm" else 10_000_000) // text.hidden_size  # the first is tied
    getattr(transformers, config.architectures[0])(config).save_pretrained(folder)
    return settings | {key: str(folder)}, (folder / "model.safetensors").stat().st_size / MB


@pytest.mark.slow
@pytest.mark.parametrize("name", ["composed", "qwen2-audio", "qwen2.5-omni", "voxtral", "classifier"])
def test_a_zero_3_search_over_the_rank_ends_with_flat_memory(name, cluster, tiny, spec_path, tmp_path):
    layout = {"workers_per_trial": 2, "zero_stage": 3, "micro_batch_size": 4}
    settings = tiny(name, train__epochs=1, model__gradient_checkpointing=True, model__answer_loss="labels")
    settings |= {f"resources.{key}": value for key, value in layout.items()}
    settings |= {"search.trials": 2 + len(RANKS), "search.include": [{"model.lora.r": rank} for rank in RANKS]}
    settings, weights = enlarged(settings | {"model.train_encoder": name == "classifier"}, tmp_path / "model")
    run, held = RunFolder(tmp_path / "run"), {}
    command = [*RAYSEARCH, "search", spec_path, "--out", run.location, "--address", cluster.address]
    search = subprocess.Popen([*command, *as_flags(settings)], env=cluster.environment)
    while search.poll() is None:
        if (done := len(run.checkpoints()) if run.exists() else 0) in range(2, 2 + len(RANKS)):
            workers = [
                process for process in marked_processes(cluster.environment[MARK]) if "RayTrainWo" in process.name()
            ]
            now = sum(process.memory_info().rss - process.memory_info().shared for process in workers) / MB
            held[done] = max(held.get(done, 0), now)
            assert len(workers) == 2
        time.sleep(0.2)
    print(f"{name}: weights of {weights:.0f} MB, and by trial {[round(megabytes) for megabytes in held.values()]}")
    assert (search.returncode, [end.cause for end in run.trial_ends().values()]) == (0, [None] * 7)
    assert held[6] - held[3] < 1.5 * weights  # half of what the three models between them weigh
