import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.manifest import read_corpus
from raysearch.corpus.splits import with_splits
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.fairness.metrics import COMPARABLE
from tests.support.corpus import SHARED, needs_shared, read_csv, tone, write_csv, write_wav
from tests.support.sessions import as_flags


@pytest.fixture
def damaged(manifest, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "corpus")
    (folder / "train/0.wav").unlink()
    (folder / "train/1.wav").write_bytes(b"not audio at all")
    (folder / "train/2.wav").write_bytes(b"")
    write_wav(folder / "train/3.wav", np.zeros(8000))
    write_wav(folder / "train/4.wav", tone(seconds=0.02))
    write_wav(folder / "dev/5.wav", tone(seconds=41))
    shutil.copy(folder / "train/6.wav", folder / "test/6.wav")
    (folder / "train/7.wav").rename(folder / "train/7.WAV")
    return folder / "manifest.csv"


def problems(result):
    return {problem["kind"]: problem for problem in result["problems"]}


def test_every_fault_is_listed_by_name_and_counted_by_split_and_gender(cli, damaged):
    result = cli("check", damaged, "--json").json
    found = problems(result)
    for kind, name in {"missing": 0, "corrupt": 1, "empty": 2, "silent": 3, "short": 4}.items():
        assert [f"train/{name}.wav" in item for item in found[kind]["items"]] == [True]
    assert "(1 dev male)" in found["long"]["message"]
    assert "41 s" in found["long"]["items"][0]
    assert "test/6.wav" in found["identical_audio"]["items"][0]
    assert {"few_utterances", "few_speakers"} <= found.keys()
    assert (
        result["utterances"] == sum(result["labels"].values()) == sum(cell["count"] for cell in result["cells"]) == 227
    )
    assert workflows.check(damaged, ["data.long_clips=skip"])["utterances"] == 226
    assert found["silent"]["message"].startswith("1 clip ") and found["silent"]["message"] in cli("check", damaged).out


def test_a_few_bad_clips_are_left_out_of_a_run_and_too_many_refuse_it(cli, damaged, tiny, spec_path, tmp_path):
    flags = as_flags(tiny(data__manifest=str(damaged), train__epochs=1))
    refused = cli("train", spec_path, "--out", tmp_path / "run", *flags, "--set", "data.max_unusable=0.01")
    assert (refused.code, (tmp_path / "run").exists()) == (2, False)
    assert "5 of 232" in refused.err
    done = cli("train", spec_path, "--out", tmp_path / "run", *flags)
    assert (done.code, "(1 train female)" in done.err) == (0, True)
    assert [row["fault"] for row in read_csv(tmp_path / "run/left_out.csv")] == [
        "missing",
        "corrupt",
        "empty",
        "silent",
        "short",
    ]


def test_speakers_in_two_splits_are_named(manifest, tmp_path):
    rows = [row | {"speaker": "Ann", "audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    assert problems(workflows.check(write_csv(tmp_path / "m.csv", rows)))["shared_speakers"]["items"] == ["Ann"]


@pytest.mark.parametrize("women, men", [("a", "a"), ("ab", "a"), ("ab", "cd")])
def test_groups_with_too_few_emotions_in_common_are_named_as_the_cause_and_refuse_a_search(
    cli, manifest, tiny, spec_path, tmp_path, women, men
):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    for number, row in enumerate(rows):
        labels = "abcd" if row["split"] == "train" else women if row["gender"] == "female" else men
        row["label"] = labels[number % len(labels)]
    path = write_csv(tmp_path / "m.csv", rows)
    result = workflows.check(path)
    assert problems(result)["few_emotions"]["items"] == ["dev de", "dev en", "test de", "test en"]
    assert (result["smallest_confirmable_gap"], "one_group" in problems(result)) == (None, False)
    assert COMPARABLE in cli("check", path).out.rpartition("could be confirmed")[2]
    search = ["search", spec_path, "--out", tmp_path / "run", *as_flags(tiny(data__manifest=str(path)))]
    refused = cli(*search)
    assert refused.is_refusal_of(COMPARABLE)
    assert not (tmp_path / "run").exists()
    assert cli(*search, "--dry-run", "--set=search.gap=acc_gap").code == 0
    assert "few_emotions" not in problems(workflows.check(manifest))


@pytest.mark.parametrize(
    "given, cause",
    [
        ({}, "has no splits"),
        ({"train": "train", "dev": "train", "test": "test"}, "no dev split"),
    ],
)
def test_the_note_on_drawn_splits_says_what_was_missing(manifest, tmp_path, given, cause):
    rows = [
        row | {"audio": manifest.parent / row["audio"], "split": given.get(row["split"], "")}
        for row in read_csv(manifest)
    ]
    assert cause in problems(workflows.check(write_csv(tmp_path / "m.csv", rows)))["drawn_splits"]["message"]


@needs_shared
@pytest.mark.slow
def test_real_speech_with_one_speaker_per_gender_is_warned_of():
    result = workflows.check(SHARED / "three-languages/manifest.csv")
    assert (result["utterances"], problems(result)["one_speaker"]["items"]) == (1715, ["de", "pl"])


def test_manifests_combine_with_labels_mapped_and_restricted(tmp_path):
    def manifest(language, labels):
        rows = [
            {"audio": f"{n}.wav", "label": label, "gender": "f", "language": language} for n, label in enumerate(labels)
        ]
        return str(write_csv(tmp_path / language / "m.csv", rows))

    paths = [manifest("de", ["Happy", "anger", "boredom"]), manifest("en", ["joy", "anger"])]
    found = read_corpus(Data(manifest=paths, label_map={"happy": "joy"}, labels=["joy", "anger"]))
    assert [(u.language, u.label) for u in found] == [("de", "joy"), ("de", "anger"), ("en", "joy"), ("en", "anger")]
    assert len({u.id for u in found}) == len({u.audio for u in found}) == 4
    with pytest.raises(UserError, match=r"'anger'\?"):
        read_corpus(Data(manifest=paths, labels=["joy", "angry"]))
    with pytest.raises(UserError, match=r"data\.group.*'age'"):
        read_corpus(Data(manifest=paths, group="age"))


def corpus(sizes, split=""):
    return [
        Utterance(
            f"{language}{gender}{speaker}-{n}", "", "ab"[n % 2], gender, language, f"{language}{gender}{speaker}", split
        )
        for language in ("de", "en")
        for gender in ("female", "male")
        for speaker, size in enumerate(sizes)
        for n in range(size)
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(8, 60), min_size=1, max_size=9), st.integers(0, 99))
def test_a_split_has_every_gender_everywhere_and_keeps_speakers_apart_where_it_can(sizes, seed):
    found = with_splits(corpus(sizes), Data(split_seed=seed))
    assert len({(u.split, u.language, u.gender) for u in found}) == 12
    in_train, held_out = ({u.speaker for u in found if (u.split == "train") == side} for side in (True, False))
    assert in_train.isdisjoint(held_out) == (len(sizes) >= 2)
    assert (len({(u.speaker, u.split) for u in found}) == 4 * len(sizes)) == (len(sizes) >= 3)
    assert with_splits(corpus(sizes)[::-1], Data(split_seed=seed))[::-1] == found


def test_dev_is_taken_from_train_when_only_it_is_missing_and_the_seed_matters():
    def splits(seed):
        return [
            u.split
            for u in with_splits(
                [*corpus([10] * 7, "train"), Utterance("t", "", "a", "male", "de", "", "test")], Data(split_seed=seed)
            )
        ]

    assert (splits(0).count("dev"), splits(0).count("test")) == (40, 1)
    assert splits(0) != splits(1)


def test_what_would_stop_confirm_is_said_before_any_training(manifest, monkeypatch):
    assert "cannot_confirm" not in problems(workflows.check(manifest))
    nameless = workflows.check(manifest, ["data.columns.speaker=null"])
    assert "no named speaker" in problems(nameless)["cannot_confirm"]["message"]
    monkeypatch.setattr("raysearch.fairness.resampling.MAX_COUNTS", 29)
    assert problems(workflows.check(manifest))["too_many_cells"]["fatal"]
