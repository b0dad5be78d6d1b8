import json
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.corpus.manifest import read_manifest
from raysearch.errors import UserError
from tests.support.corpus import SHARED, needs_shared, tone, write_csv, write_wav
from tests.support.messages import mentions


@pytest.fixture
def imported(tmp_path):
    def run(layout, folder=None, **options):
        result = workflows.import_corpus(
            layout, folder or tmp_path / "in", tmp_path / "out/m.csv", overwrite=True, **options
        )
        return read_manifest(result["manifest"]), " ".join(result["notes"])

    return run


def facts(utterances, *names):
    return sorted(tuple(u.value(name) for name in names) for u in utterances)


@needs_shared
@pytest.mark.parametrize("corpus", ["emodb", "ravdess", "nemo"])
def test_the_real_folders_import_as_their_manifest_has_them(imported, corpus):
    found, _ = imported(corpus, SHARED / "three-languages" / corpus)
    expected = [u for u in read_manifest(SHARED / "three-languages/manifest.csv") if u.id.startswith(corpus)]
    names = ("audio", "label", "gender", "language", "speaker", "transcript")
    assert facts(found, *names) == facts(expected, *names)
    assert len(set(facts(found, "split", "gender"))) == 6
    assert len(set(facts(found, "speaker", "split"))) == len(set(facts(found, "speaker")))


@needs_shared
@pytest.mark.parametrize(
    ("layout", "folder", "count", "example"),
    [
        ("crema-d", "cremad", 14, ("1009_IEO_ANG_MD", "anger", "female")),
        ("ravdess", "ravdess", 5, ("03-01-02-01-01-02-01", "calm", "male")),
        ("emodb", "emodb", 8, ("13b03Td", "sadness", "female")),
        ("meld", "meld", 13708, ("dia0_utt0", "sadness", "female")),
        ("emobox", "emobox/emodb", 535, ("03a02Wb", "anger", "male")),
        ("emobox", "emobox", 535 + 1440, ("03-01-07-02-02-02-11", "disgust", "male")),
    ],
)
def test_every_published_sample_imports(imported, layout, folder, count, example):
    found, _ = imported(layout, SHARED / "as-published" / folder)
    assert len(found) == len({u.id for u in found}) == count
    assert example in {(Path(u.audio).stem, u.label, u.gender) for u in found}
    assert {u.label for u in found} <= {
        "anger",
        "disgust",
        "fear",
        "joy",
        "neutral",
        "sadness",
        "surprise",
        "calm",
        "boredom",
    }
    assert not any("\x80" <= letter <= "\x9f" for u in found for letter in u.transcript)


@needs_shared
def test_crema_d_keeps_its_demographics_and_emobox_takes_a_fold(imported):
    found, _ = imported("crema-d", SHARED / "as-published/cremad")
    assert all(u.value("age").isdigit() and u.value("race") and u.value("ethnicity") for u in found)
    found, notes = imported("emobox", SHARED / "as-published/emobox", fold=2)
    assert {u.gender for u in found if u.split == "test"} == {"female"}
    assert "Passed over emodb" in notes


def test_meld_with_its_known_defects(imported, tmp_path):
    def row(number, speaker, text="Hi"):
        times = {"StartTime": "0:00:01,000", "EndTime": "00:00:01,500"}
        return {
            "Utterance": text,
            "Speaker": speaker,
            "Emotion": "joy",
            "Dialogue_ID": 0,
            "Utterance_ID": number,
        } | times

    root = tmp_path / "in"
    write_csv(root / "train_sent_emo.csv", [row(0, "Ross", "It\x92s café’s"), row(1, "All"), row(2, "Janice")])
    write_csv(root / "deep/dev_sent_emo.csv", [row(0, "Monica")])
    write_csv(root / "test_sent_emo.csv", [row(0, "Joey"), row(1, "Joey")])
    test = root / "x/output_repeated_splits_test"
    for number in range(3):
        write_wav(root / f"train_splits/dia0_utt{number}.wav")
    for name, seconds in (
        ("dia0_utt0", 3),
        ("final_videos_testdia0_utt0", 0.5),
        ("dia0_utt1", 0.5),
        ("final_videos_testdia0_utt1", 3),
    ):
        write_wav(test / f"{name}.wav", tone(seconds=seconds))
    (test / "._dia0_utt0.mp4").write_bytes(b"stub")
    genders = write_csv(tmp_path / "g.csv", [{"Speaker": "JANICE", "Sex": "F"}, {"Speaker": "Nobody", "Sex": "M"}])
    found, notes = imported("meld", genders=genders)
    assert [u.gender for u in found] == ["male", "", "female", "female", "male", "male"]
    assert found[0].transcript == "It’s café’s"
    assert [Path(u.audio).stem for u in found[4:]] == ["final_videos_testdia0_utt0", "dia0_utt1"]
    assert not Path(found[3].audio).exists()  # and not the training clip of the same name
    assert all(words in notes for words in ("1 listed clips were not found", "meld-All", "nobody"))


def test_meld_st_takes_english_once_and_keeps_held_out_lines_out_of_training(imported, tmp_path):
    splits = {
        "deu": {"train": [1, 2], "valid": [3], "test": [4]},
        "jpn": {"train": [1, 3, 5], "valid": [2], "test": [4]},
    }
    for dub, tables in splits.items():
        pair = tmp_path / "in" / f"ENG_{dub.upper()}"
        for table, lines in tables.items():
            text = {"English": "Hi", "German" if dub == "deu" else "Japanese": dub}
            rows = [
                {"id": n, "dia_id": line, "utt_id": 0, "speaker": "Rachel", "emotion": "joy", "season": 1, "episode": 1}
                | text
                for n, line in enumerate(lines)
            ]
            write_csv(pair / f"{dub}_{table}.csv", rows)
            split = table.replace("valid", "dev")
            for name in (f"{side}/{split}/{split}_{n}.wav" for side in ("ENG", dub.upper()) for n in range(len(lines))):
                write_wav(pair / name)
    (tmp_path / "in/ENG_DEU/ENG/train/train_0.wav").write_bytes(b"")
    found, notes = imported("meld-st")
    trained = {(u.language, u.value("line").split("-")[3]) for u in found if u.split == "train"}
    assert trained == {("en", "1"), ("de", "1"), ("ja", "1"), ("en", "5"), ("ja", "5")}
    assert mentions(notes, 3, "--published-splits")
    assert all(Path(u.audio).stat().st_size for u in found)
    assert set(facts(found, "language", "transcript")) == {("en", "Hi"), ("de", "deu"), ("ja", "jpn")}
    assert all({"en": "ENG", "de": "DEU", "ja": "JPN"}[u.language] == Path(u.audio).parts[-3] for u in found)
    assert len(imported("meld-st", published_splits=True)[0]) == 5 + 4 + 5


def write_fold(folder, corpus, split, rows):
    (folder / "fold_1").mkdir(parents=True, exist_ok=True)
    (folder / f"fold_1/{corpus}_{split}_fold_1.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_iemocap_takes_gender_from_the_last_field_and_labels_from_either_source(imported, tmp_path):
    names, root = ["Ses01F_impro04_F000", "Ses01F_impro04_M000", "Ses01F_impro04_M001"], tmp_path / "in"
    for name in names:
        write_wav(root / f"Session1/sentences/wav/Ses01F_impro04/{name}.wav")
    with pytest.raises(UserError, match="no labels"):
        imported("iemocap")
    lines = [
        f"[1.0 - 2.0]\t{name}\t{label}\t[2.5, 2.5, 2.5]"
        for name, label in zip(names, ("ang", "exc", "xxx"), strict=True)
    ]
    (root / "Session1/Ses01F_impro04.txt").write_text("\n".join([*lines, f"{names[0]} [001.0-002.0]: Why?"]))
    assert facts(imported("iemocap")[0], "gender", "label", "transcript") == [
        ("female", "anger", "Why?"),
        ("male", "excitement", ""),
    ]
    write_fold(root / "iemocap", "iemocap", "test", [{"key": "k", "wav": f"downloads/{names[1]}.wav", "emo": "exc"}])
    (root / "iemocap/label_map.json").write_text('{"exc": "Happy"}')
    (found,), _ = imported("iemocap")
    assert (found.gender, found.label, found.split, Path(found.audio).exists()) == ("male", "joy", "test", True)


def test_emobox_takes_gender_from_the_fork_or_the_users_table(imported, tmp_path):
    rows = [
        {"key": "a", "wav": "x/ann_1.wav", "emo": "Sad", "sensitive_attr": {"gender": "Unknown", "age": "Unknown"}},
        {"key": "b", "wav": "x/2.wav", "emo": "Sad", "sensitive_attr": {"gender": "Male", "age": 40}},
    ]
    write_fold(tmp_path / "in/new", "new", "test", rows)
    with pytest.raises(UserError, match="--language"):
        imported("emobox")
    found, _ = imported(
        "emobox", language="fi", genders=write_csv(tmp_path / "g.csv", [{"speaker": "Ann", "gender": "f"}])
    )
    assert facts(found, "gender", "speaker", "age", "language") == [
        ("female", "new-ann", "", "fi"),
        ("male", "", "40", "fi"),
    ]


def test_emov_db_in_both_layouts_and_jvnv(imported, tmp_path):
    for name in (
        "jenie_Amused/amused_1-28_0001",
        "sam/Amused/Amused_1-28_0001",
        "bea/Angry/anger_1-28_0002",
        "x/y/readme",
    ):
        write_wav(tmp_path / f"in/{name}.wav")
    found, notes = imported("emov-db")
    assert facts(found, "speaker", "gender", "label") == [
        ("emov-db-bea", "female", "anger"),
        ("emov-db-jenie", "female", "amusement"),
        ("emov-db-sam", "male", "amusement"),
    ]
    assert "readme.wav" in notes
    for name in ("F1/happy/regular/F1_happy_regular_01", "M2/sad/free/M2_sad_free_01"):
        write_wav(tmp_path / f"in/{name}.wav")
    assert facts(imported("jvnv")[0], "gender", "label", "language") == [
        ("female", "joy", "ja"),
        ("male", "sadness", "ja"),
    ]


def test_a_wrong_format_or_folder_is_named_and_an_edited_manifest_is_kept(cli, tmp_path):
    write_wav(tmp_path / "03a01Wa.wav")
    out = tmp_path / "m.csv"
    assert "'crema-d'?" in cli("import", "cremad", tmp_path, "--out", out).err
    assert cli("import", "ravdess", tmp_path, "--out", out).is_refusal_of(tmp_path, ".wav")
    assert [cli("import", "emodb", tmp_path, "--out", out).code for _ in range(2)] == [0, 0]
    out.write_text("edited")
    assert (cli("import", "emodb", tmp_path, "--out", out).code, out.read_text()) == (2, "edited")


def test_meld_in_one_flat_folder_pairs_a_clip_only_with_the_row_that_has_its_length(imported, tmp_path):
    lengths = {"train": (1, 2, 1), "dev": (2, 2), "test": (3,)}  # of utterances 0, 1 and 2
    for split, durations in lengths.items():
        common = {"Speaker": "Ross", "Emotion": "joy", "Dialogue_ID": 0, "StartTime": "0:00:00,000"}
        rows = [common | {"Utterance_ID": n, "EndTime": f"0:00:0{seconds},000"} for n, seconds in enumerate(durations)]
        write_csv(tmp_path / f"in/{split}_sent_emo.csv", rows)
    for number, seconds in enumerate((2, 2, 1)):
        write_wav(tmp_path / f"in/clips/dia0_utt{number}.wav", tone(seconds=seconds))
    found, notes = imported("meld")
    assert [u.id for u in found if Path(u.audio).exists()] == ["meld-train-dia0_utt2", "meld-dev-dia0_utt0"]
    assert "4 rows share their clip's name" in notes


def test_emobox_with_genders_for_some_speakers_counts_those_without(imported, tmp_path):
    (fold := tmp_path / "in/savee/fold_1").mkdir(parents=True)
    for split, speakers in (("train", ("DC", "JE", "KL")), ("test", ("JK",))):
        rows = [{"key": f"savee-{s}-a0{n}", "wav": f"{s}/a0{n}.wav", "emo": "angry"} for s in speakers for n in (1, 2)]
        (fold / f"savee_{split}_fold_1.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found, notes = imported("emobox", genders=write_csv(tmp_path / "g.csv", [{"speaker": "DC", "gender": "m"}]))
    assert sorted(u.gender for u in found) == [""] * 6 + ["male"] * 2
    assert mentions(notes, 6, "--genders")
