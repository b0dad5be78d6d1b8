"""What the user's files state is what is used: their splits, their times and their audio."""

import numpy as np
import pytest

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.manifest import read_corpus, read_manifest
from raysearch.corpus.problems import Reading
from raysearch.errors import UserError
from raysearch.features import audio
from tests.corpus.test_check import problems
from tests.corpus.test_ecosystem import encoded
from tests.support.corpus import tone, write_csv, write_wav
from tests.support.messages import mentions

ROW = {"audio": "a.wav", "label": "joy", "gender": "f"}


def tables(folder, names, **more):
    rows = {name: [ROW | {"id": f"{name} {n}"} | more for n in range(8)] for name in names}
    return [str(write_csv(folder / name, table)) for name, table in rows.items()]


def splits(manifest, reading=None):
    found = {}
    for utterance in read_corpus(Data(manifest=manifest), reading):
        found.setdefault(utterance.id.split()[0], set()).add(utterance.split)
    return found


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "dev.csv", "eval.csv"),
        ("train.csv", "eval.csv", "test.csv"),
        ("fold1.train.csv", "fold1.dev.csv", "fold1.test.csv"),
        ("TrainSet.csv", "ValidationSet.csv", "testset.csv"),
        ("test_run_train.csv", "test_run_val.csv", "test_run_test.csv"),
        ("train/labels.csv", "valid/labels.csv", "test/labels.csv"),
    ],
)
def test_each_file_is_the_split_that_its_name_says(tmp_path, names):
    files = tables(tmp_path, names)
    assert splits(files) == dict(zip(names, ({"train"}, {"dev"}, {"test"}), strict=True))
    assert "run" in names[0] or splits(str(tmp_path)) == splits(files)


def test_files_that_all_name_one_split_are_a_whole_corpus(tmp_path):
    for names in (["train.csv"], ["a_train.csv", "b_train.csv"]):
        assert set().union(*splits(tables(tmp_path, names)).values()) == {"train", "dev", "test"}


def test_names_that_do_not_say_one_split_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"trainval.*dev.*train"):
        splits(tables(tmp_path, ["trainval.csv", "test.csv"]))
    tables(tmp_path / "folds", [f"fold{n}.{split}.csv" for n in (1, 2) for split in ("train", "test")])
    with pytest.raises(UserError, match=r"folds.*\.csv.*\.csv"):
        splits(str(tmp_path / "folds"))


def test_a_folders_other_tables_are_named(tmp_path):
    tables(tmp_path, ["train.csv", "train_old.csv", "dev.csv", "test.csv", "holdout.csv"])
    assert set(splits(str(tmp_path), reading := Reading())) == {"train.csv", "dev.csv", "test.csv"}
    assert [problem.items for problem in reading.fallbacks] == [["holdout.csv", "train_old.csv"]]


def test_a_column_of_splits_counts_whatever_it_is_called(tmp_path):
    path = write_csv(tmp_path / "m.csv", [ROW | {"Usage": usage} for usage in ("Training", "val", "eval")])
    assert [utterance.split for utterance in read_manifest(path)] == ["train", "dev", "test"]
    with pytest.raises(UserError, match=r"data\.columns\.is_test=null"):
        read_manifest(write_csv(path, [ROW | {"is_test": flag} for flag in (True, False)]))


@pytest.mark.parametrize(
    "times",
    [
        {"onset": 2, "offset": 3.5},
        {"start": 2, "offset": 3.5},
        {"onset_ms": 2000, "offset_ms": 3500},
        {"from": 2, "to": 3.5},
        {"offset": 2, "duration": 1.5},
        {"start": 2, "end": 3.5, "offset": 9},
    ],
)
def test_beside_a_start_an_offset_is_the_end(tmp_path, times):
    (found,) = read_manifest(write_csv(tmp_path / "m.csv", [ROW | times]))
    assert (found.start, found.end) == (2, 3.5)


def test_a_start_with_a_length_of_unknown_unit_is_not_read_to_the_recordings_end(tmp_path):
    with pytest.raises(UserError, match=r"data\.columns\.length=null"):
        read_manifest(write_csv(tmp_path / "m.csv", [ROW | {"start": 2, "length": 24000}]))


def test_a_comma_in_milliseconds_is_no_decimal_mark(tmp_path):
    with pytest.raises(UserError, match=r"end_ms.*'1,500'"):
        read_manifest(write_csv(tmp_path / "m.csv", [ROW | {"start_ms": 0, "end_ms": "1,500"}]))


def checked(folder, *names):
    return workflows.check(write_csv(folder / "m.csv", [ROW | {"audio": name} for name in names]))


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3")])
def test_a_file_that_was_cut_short_is_listed(tmp_path, name, codec):
    whole = encoded(tmp_path / name, np.random.default_rng(0).normal(0, 0.1, 64000), codec).read_bytes()
    (tmp_path / f"cut-{name}").write_bytes(whole[: len(whole) // 2])
    (item,) = problems(checked(tmp_path, name, f"cut-{name}"))["cut_short"]["items"]
    assert f"cut-{name}" in item and " of 4." in item


def test_a_wav_from_a_pipe_states_no_length(tmp_path):
    whole = write_wav(tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])
    assert "cut_short" not in problems(checked(tmp_path, "a.wav"))


def test_joined_mp3s_of_two_rates_are_heard_whole(tmp_path):
    parts = [encoded(tmp_path / f"{rate}.mp3", tone(seconds=1), "mp3", rate).read_bytes() for rate in (44100, 22050)]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    assert len(audio.listen(tmp_path / "a.mp3", 30).samples) == pytest.approx(32000, abs=3000)


def test_pointers_are_named_with_how_to_fetch_them(tmp_path):
    (tmp_path / "a.wav").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    (tmp_path / "b.wav").symlink_to(".git/annex/objects/xx/b.wav")
    found = problems(checked(tmp_path, "a.wav", "b.wav"))
    assert "git lfs pull" in found["pointer"]["items"][0] and "git annex get" in found["pointer"]["items"][1]
    assert "git lfs pull" in found["too_many_unusable"]["message"]
    with pytest.raises(UserError, match="git lfs pull"):
        read_manifest(tmp_path / "a.wav")


def test_a_name_without_its_extension_is_found_unless_it_could_be_two_files(tmp_path):
    for name in ("1.wav", "2.wav", "2.flac", "3.flac"):
        write_wav(tmp_path / name)
    result = checked(tmp_path, "1", "2", "3.wav")
    first, second = problems(result)["missing"]["items"]
    assert result["utterances"] == 1 and mentions(first, "2.wav", "2.flac") and mentions(second, "3.flac")


@pytest.mark.parametrize("home", ["snapshot", "blobs"])
def test_the_clips_of_a_linked_manifest_lie_beside_the_link_or_else_its_target(tmp_path, home):
    write_wav(tmp_path / home / "a.wav")
    (tmp_path / "snapshot").mkdir(exist_ok=True)
    (tmp_path / "snapshot/m.csv").symlink_to(write_csv(tmp_path / "blobs/5f3a", [ROW]))
    assert workflows.check(tmp_path / "snapshot/m.csv")["utterances"] == 1
