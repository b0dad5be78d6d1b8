"""The cache can be deleted: whatever a run or an export needs is made again, or was kept elsewhere."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus import synthetic
from raysearch.corpus.check import check_clips
from raysearch.corpus.manifest import read_corpus
from raysearch.features.decoded import ClipUnavailable, read_clip
from raysearch.progress import ignore
from raysearch.runs.cached_audio import restored_audio_paths
from raysearch.runs.folder import RunFolder
from tests.support.corpus import read_csv

CHECKPOINT = "t000-e01"
ADDRESS = "hf://datasets/lab/moods"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RAYSEARCH_DATA", str(tmp_path / "data"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def table(manifest):
    """The test corpus as a table with its audio inside."""
    rows = read_csv(manifest)
    for row in rows:
        row["audio"] = {"bytes": (manifest.parent / row["audio"]).read_bytes(), "path": None}
    return pa.Table.from_pylist(rows)


@pytest.fixture
def parquet(table, tmp_path):
    (tmp_path / "corpus").mkdir()
    pq.write_table(table, tmp_path / "corpus/clips.parquet")
    return tmp_path / "corpus/clips.parquet"


@pytest.fixture
def train(cache, tiny, spec_path, tmp_path):
    def trained(manifest):
        settings = tiny("classifier", train__epochs=1, data__manifest=manifest)
        workflows.train(spec_path, tmp_path / "run", settings)
        return tmp_path / "run"

    return trained


def confirm(run, **options):
    return workflows.confirm(run, max_gap=100, checkpoint=CHECKPOINT, **options)


def every_clip_can_be_read(run):
    return all(len(read_clip(utterance)) for utterance in RunFolder.open(run).utterances)


@pytest.mark.thorough
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_run_on_audio_inside_a_table_goes_on(train, cache, table, parquet, tmp_path, in_memory):
    run = train(table if in_memory else parquet)
    shutil.rmtree(cache)
    assert workflows.replay(run, 0, tmp_path / "replayed")["replay"]["largest_difference"] == 0
    shutil.rmtree(cache)
    assert workflows.select(run, each=["age"], save=False)["rule"]["each"]  # a column that the run does not keep
    shutil.rmtree(cache)
    assert workflows.compare(run, run, split="test")
    assert every_clip_can_be_read(run)


@pytest.mark.thorough
def test_a_run_follows_a_new_cache_and_a_moved_table(train, cache, parquet, tmp_path, monkeypatch):
    run = train(parquet)
    shutil.rmtree(cache)
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "new cache"))
    moved = parquet.parent.rename(tmp_path / "moved")
    workflows.export(run, tmp_path / "model", checkpoint=CHECKPOINT)  # which needs no audio
    with pytest.raises(ClipUnavailable, match="--root"):
        every_clip_can_be_read(run)
    confirm(run, root=moved)
    assert every_clip_can_be_read(run) and not cache.exists()


def test_a_stored_run_gets_a_lasting_copy_of_its_table_when_it_is_used(train, cache, table, tmp_path):
    run = train(table)
    shutil.rmtree(tmp_path / "data")
    workflows.export(run, tmp_path / "model", checkpoint=CHECKPOINT)
    shutil.rmtree(cache)
    confirm(run)
    assert every_clip_can_be_read(run)


def test_an_export_still_finds_its_local_base_model(cache, tiny, spec_path, manifest, tmp_path):
    workflows.train(spec_path, tmp_path / "run", tiny(train__epochs=1))
    workflows.export(tmp_path / "run", tmp_path / "model", checkpoint=CHECKPOINT)
    shutil.rmtree(cache)
    assert workflows.predict(tmp_path / "model", manifest.parent / "test/0.wav")[0]["label"]


def checked(data):
    return check_clips(read_corpus(data), data, ignore).utterances


def read_after_restoring(utterances, data):
    places = restored_audio_paths(utterances, data)
    return [read_clip(replace(utterance, audio=places.get(utterance.id, utterance.audio))) for utterance in utterances]


@pytest.mark.thorough
@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_dataset_of_the_hub_is_downloaded_again(cache, manifest, parquet, tmp_path, monkeypatch, is_embedded):
    published = parquet.parent if is_embedded else manifest.parent
    snapshots = iter([tmp_path / "hub/first", tmp_path / "hub/second"])
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda *_, **__: shutil.copytree(published, next(snapshots))
    )
    data = Data(manifest=[ADDRESS], speech_only=False)
    utterances = checked(data)
    shutil.rmtree(tmp_path / "hub")
    shutil.rmtree(cache, ignore_errors=not is_embedded)
    assert len(read_after_restoring(utterances, data)) == 232


# eSpeak NG keeps state from clip to clip, and each command has a process of its own.
SMALL_DEMO = """
import sys
from raysearch.config.sections import Data
from raysearch.corpus import synthetic
from raysearch.corpus.utterances import Utterance
from raysearch.runs.cached_audio import restored_audio_paths

synthetic._SPEAKERS.update({split: {"female": 1, "male": 1} for split in synthetic._SPEAKERS})
restored_audio_paths([Utterance("clip", "/gone.wav", "joy")], Data(manifest=sys.argv[1:]))
"""


def test_the_demos_speech_is_synthesised_again_as_it_was(cache):
    manifest = synthetic.demo_folder(3) / "manifest.csv"

    def synthesised():
        subprocess.run([sys.executable, "-c", SMALL_DEMO, manifest], check=True)
        return [Path(manifest.parent, row["audio"]).read_bytes() for row in read_csv(manifest)]

    first = synthesised()
    shutil.rmtree(cache)
    assert first and synthesised() == first
