"""Manifests that Lhotse, audformat and NeMo wrote themselves give the audio that the toolkits mean."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from raysearch.config.sections import Data
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.manifest import read_corpus, read_manifest
from raysearch.corpus.utterances import from_arrow, to_arrow
from raysearch.errors import UserError
from raysearch.features.decoded import read_clip
from tests.corpus.test_ecosystem import EXPECTED, LABELS, PITCHES, heard
from tests.support.corpus import tone, write_csv, write_wav


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = shutil.copytree(Path(__file__).with_name("written_by"), tmp_path_factory.mktemp("toolkits") / "by")
    for folder in (root / "lhotse", root / "audformat", root / "nemo"):
        tones = [tone(hertz, 1.5) for hertz in PITCHES]
        write_wav(folder / "long.wav", np.concatenate([np.pad(samples, (0, 8000)) for samples in tones]))
        write_wav(folder / "call.wav", np.stack(tones, axis=1))
        for number, samples in enumerate(tones):
            write_wav(folder / f"{number}.wav", samples)
    return root


@pytest.mark.parametrize(
    "name",
    [
        *(f"lhotse/{stem}.jsonl" for stem in ("cuts", "context", "resampled")),
        *(f"lhotse/{stem}.jsonl" for stem in ("channels", "all-channels", "file-per-channel")),
        *(f"audformat/db.{stem}.{suffix}" for stem in ("segments", "whole", "files") for suffix in ("csv", "parquet")),
    ],
)
def test_each_row_is_its_own_tone(written, name):
    assert heard(written / name) == EXPECTED


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lhotse/speed.jsonl", r"transforms \(Speed\).*save_audios"),
        ("lhotse/volume.jsonl", r"transforms \(Volume\)"),
        ("lhotse/padded.jsonl", "MixedCut.*save_audios"),
        ("lhotse/untrimmed.jsonl", "has 3.*trim_to_supervisions"),
        ("lhotse/supervisions.jsonl", "from_manifests"),
        ("lhotse/recordings.jsonl", "from_manifests"),
        ("audformat", "database of audformat"),
    ],
)
def test_what_cannot_be_heard_as_meant_is_refused_with_the_way_to_convert_it(written, name, words):
    with pytest.raises(UserError, match=words):
        read_manifest(written / name)


def test_the_table_that_the_refusal_of_a_database_advises(written):
    assert set(heard(written / "audformat/get.csv")) == set(EXPECTED)


def test_nemos_manifests_are_the_splits_that_they_are_named_for(written):
    files = [str(written / f"nemo/{split}_manifest.json") for split in ("train", "dev", "test")]
    for manifest in (files, [str(written / "nemo")]):
        found = {(u.label, u.split, u.start) for u in read_corpus(Data(manifest=manifest))}
        assert found == {("anger", "train", 0), ("joy", "dev", 2), ("sadness", "test", 4)}


def test_a_run_keeps_each_utterances_channel(written):
    checked = [clip.utterance for clip in inspect_clips(read_manifest(written / "lhotse/channels.jsonl"), Data())]
    stored = from_arrow(to_arrow(checked))
    assert [utterance.channel for utterance in stored] == [0, 1, 2]
    assert len({read_clip(utterance).tobytes() for utterance in stored}) == 3


@pytest.mark.parametrize(("column", "sides"), [("channel", "012"), ("Channel", "123"), ("channel_selector", "012")])
def test_a_tables_column_of_channels(written, column, sides):
    rows = [
        {"audio": "call.wav", column: n, "label": label, "gender": "f"} for n, label in zip(sides, LABELS, strict=True)
    ]
    assert heard(write_csv(written / "lhotse/call.csv", rows)) == EXPECTED


def test_a_count_of_channels_picks_none_and_a_channel_that_is_not_there_is_named(written):
    row = {"audio": "0.wav", "label": "joy", "gender": "f"}
    assert read_manifest(write_csv(written / "nemo/one.tsv", [row | {"channel": 1}]))[0].channel is None
    (clip,) = inspect_clips(read_manifest(write_csv(written / "nemo/one.tsv", [row | {"channel": "right"}])), Data())
    (written / "nemo/one.tsv").unlink()
    assert not clip.usable and "no channel 1" in clip.detail
