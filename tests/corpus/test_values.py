"""One spelling for each value over all tables, and no mark, slip or stray becomes a class or a group in silence."""

import pandas as pd
import pytest

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.manifest import fingerprint, read_corpus
from raysearch.corpus.problems import Reading
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import Renaming, value_key
from raysearch.corpus.values.suspect_values import find_suspect_values, value_problems
from raysearch.errors import UserError
from raysearch.runs import upgrade
from tests.support.corpus import write_csv, write_wav
from tests.support.messages import mentions


def answers(copies=100):
    """Both genders are right in three of four rows of each class, so every gap is 0."""
    pairs = [(label, label) for label in ("anger", "joy")] * 3 + [("anger", "joy"), ("joy", "anger")]
    return [{"label": a, "prediction": b, "gender": g} for a, b in pairs * copies for g in ("female", "male")]


@pytest.fixture
def metrics(tmp_path):
    return lambda rows, **options: workflows.metrics(write_csv(tmp_path / "p.csv", rows), **options)


@pytest.mark.parametrize(
    "same",
    [
        ("anger", "Anger.", "**ANGER**", '"anger"', "<|anger|>", "anger!", "[anger]"),
        ("7", "07", "7.0", "7,0"),
        ("non binary", "Non-binary", "non_binary"),
    ],
)
def test_what_is_one_value(same):
    assert len(set(map(value_key, same))) == 1


def test_what_stays_apart():
    values = ["1", "-1", "1.1", "1.10", "1.000", ".5", "5", "65", "65+", "<18", "18", ">65", "a+", "a-", "a", "?", ""]
    assert len(set(map(value_key, values))) == len(values)


@pytest.mark.parametrize("form", ["{}.", "**{}**", " '{}' "])
def test_an_answer_with_punctuation_is_that_answer(metrics, form):
    rows = [r | {"prediction": form.format(r["prediction"].title())} if r["gender"] == "male" else r for r in answers()]
    result = metrics(rows)
    assert (result["acc"], result["avg_gap"], result["notes"]) == (75, 0, [])


@pytest.mark.parametrize("answer", ["angr", "Emotion: anger", "生气/angry"])
def test_an_answer_that_may_be_a_label_is_not_counted_as_wrong_unasked(metrics, answer):
    rows = [answers()[0] | {"prediction": answer}, *answers()[1:]]
    with pytest.raises(UserError, match=r"--map .*=anger"):
        metrics(rows)
    assert metrics(rows, label_map={answer: "anger"})["acc"] == 75
    assert metrics(rows, label_map={answer: answer})["acc"] < 75


@pytest.mark.parametrize("mark", ["-1", "-1.0", "NA", "n/a", "xxx", "", "unknown", "anger:joy", "Total"])
def test_rows_with_no_true_label_are_left_out_and_counted(metrics, mark):
    result = metrics([*answers(), *[{"label": mark, "prediction": "joy", "gender": "male"}] * 160])
    assert (result["count"], result["avg_gap"]) == (1600, 0)
    assert mentions(result["notes"][0], 160, "label")


def test_minus_one_is_a_class_of_a_model_that_answers_it(metrics):
    scale = {"anger": "-1", "joy": "1"}
    result = metrics([r | {"label": scale[r["label"]], "prediction": scale[r["prediction"]] + ".0"} for r in answers()])
    assert (result["count"], result["acc"]) == (1600, 75)


def test_one_slip_in_a_gender_stops_metrics_until_it_is_said(cli, tmp_path):
    path = write_csv(tmp_path / "p.csv", [answers()[0] | {"gender": "femal"}, *answers()[1:]])
    refusal = " ".join(cli("metrics", path).err.split())
    assert mentions(refusal, "'femal' (1 row)", "--group-map femal=female")
    result = cli("metrics", path, "--group-map", "femal=female", "--json").json
    assert result["avg_gap"] == 0 and list(result["languages"]["all"]["groups"]) == ["female", "male"]


def test_a_rare_group_may_be_kept_or_left_out(metrics):
    rows = [*answers(), answers()[0] | {"gender": "nonbinary"}]
    with pytest.raises(UserError, match=r"'nonbinary' \(1 row\) is very rare"):
        metrics(rows)
    kept = metrics(rows, group_map={"nonbinary": "nonbinary"})
    assert kept["avg_gap"] == 0 and "nonbinary" in str(kept["too_small"])
    assert mentions(metrics(rows, group_map={"nonbinary": "unknown"})["notes"][0], 1, "gender")


def test_m_beside_h_is_ambiguous_and_codes_can_be_named(metrics):
    rows = [row | {"gender": "M" if row["gender"] == "female" else "H"} for row in answers()[1:]]
    with pytest.raises(UserError, match=r"'M'.*'H'"):
        metrics(rows)
    groups = metrics(rows, group_map={"m": "female", "h": "male"})["languages"]["all"]["groups"]
    assert (groups["female"]["count"], groups["male"]["count"]) == (799, 800)
    coded = [row | {"gender": int(row["gender"] == "male"), "smoker": n // 2 % 2} for n, row in enumerate(answers())]
    with pytest.raises(UserError, match="gender:0"):
        metrics(coded, group=["gender", "smoker"], group_map={"0": "female", "1": "male"})
    result = metrics(coded, group=["gender", "smoker"], group_map={"gender:0": "female", "gender:1": "male"})
    assert "female & 1" in result["languages"]["all"]["groups"]


def test_a_group_may_be_asked_for_by_its_header_and_an_empty_answer_is_wrong(metrics):
    rows = [{"label": r["label"], "prediction": r["prediction"], "Sex": r["gender"][0]} for r in answers()]
    result = metrics([rows[0] | {"prediction": ""}, *rows[1:]], group=["sex"])
    assert list(result["languages"]["all"]["groups"]) == ["female", "male"] and result["acc"] == 100 * 1199 / 1600


def test_metrics_name_the_keys_and_columns_that_had_no_effect(metrics):
    notes = metrics([row | {"Who": "x"} for row in answers()], label_map={"jyo": "anger"})["notes"]
    assert mentions(notes[0], "--map", "'jyo'") and notes[1] == "Columns that were not used: Who."
    rows = [row | {"site": "xy"[n // 16 % 2]} for n, row in enumerate(answers())]
    assert metrics(rows, each=["gender", "site"], group_map={"x": "z"})["notes"] == []


@pytest.mark.parametrize(
    ("column", "counts", "found"),
    [
        ("label", {"anger": 50, "angry": 40, "joy": 50, "happy": 60}, {"angry": "anger", "happy": "joy"}),
        ("label", {"surprise": 20, "suprise": 30, "a": 9, "anger": 9}, {"suprise": "surprise", "a": "anger"}),
        ("label", {"typical": 90, "atypical": 9, "low": 9, "mid": 9, "sad": 9, "mad": 9, "fear": 3}, {}),
        ("label", {"neutral": 900, "fear": 25, "contempt": 2}, {"contempt": None}),
        ("label", {"anger": 20, "<b>anger</b>": 1, "hot anger": 9}, {"<b>anger</b>": "anger"}),
        ("gender", {"mael": 40, "female": 40, "other": 9}, {"mael": "male"}),
        ("race", {"Caucasian": 50, "Caucasain": 49, "Asian": 9}, {"Caucasain": "Caucasian"}),
        ("site", {"site a": 90, "site b": 9, "room1": 90, "room2": 9, "Iran": 30, "Iraq": 30}, {}),
        ("site", {"northeast": 50, "northwest": 40, "Austria": 40, "Australia": 50}, {}),
        ("language", {"en": 50, "english": 20, "de": 50, "en-us": 9, "en-uk": 50}, {"english": "en"}),
    ],
)
def test_which_values_are_in_doubt(column, counts, found):
    values = [value for value, count in counts.items() for _ in range(count)]
    assert {doubt.value: doubt.like for doubt in find_suspect_values(column, values, Renaming())} == found


def stops(labels, /, **data):
    rows = [Utterance(str(n), "", label, ("female", "male")[n % 2]) for n, label in enumerate(labels)]
    return [problem for problem in value_problems(rows, Data(**data)) if problem.fatal]


def test_ties_and_marks_stop_a_run_until_the_labels_are_listed():
    tie, mark = stops(labels := ["a", "n", "a:n", "h:n", "xxx"] * 9)
    assert tie.items == ["a:n", "h:n"] and "data.labels=[a, n]" in tie.message and mark.items == ["xxx"]
    assert not stops(labels, labels=sorted(set(labels)))


def test_a_search_does_not_start_on_a_misspelt_group(tmp_path):
    genders = ["femal", *["female", "male"] * 6]
    rows = [
        {"audio": write_wav(tmp_path / f"{n}.wav"), "label": "ab"[n % 3 > 0], "gender": gender}
        for n, gender in enumerate(genders)
    ]
    spec = {"data": {"manifest": str(write_csv(tmp_path / "m.csv", rows))}}
    with pytest.raises(UserError, match=r"--set data\.group_map\.femal=female"):
        workflows.search(spec, out=tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()
    result = workflows.check(tmp_path / "m.csv", ["data.group_map.femal=female"])
    assert {cell["group"] for cell in result["cells"]} == {"female", "male"}


def two_tables(folder, first, second, column="speaker"):
    row = {"label": "joy", "gender": "f"}
    tables = {
        name: [
            row | {"audio": write_wav(folder / f"{name}{n}.wav").name, column: value} for n, value in enumerate(values)
        ]
        for name, values in (("train", first), ("test", second))
    }
    return [str(write_csv(folder / f"{name}.csv", rows)) for name, rows in tables.items()], tables


def test_one_speaker_in_two_spellings_is_a_leak_in_files_and_in_frames(tmp_path, monkeypatch):
    files, tables = two_tables(tmp_path, ["Anna", "7", "Nan", "03", "Bo", "Bo"], ["anna", "7.0", "Nan", "3", "NaN"])
    monkeypatch.chdir(tmp_path)
    for given in (files, {name: pd.DataFrame(rows) for name, rows in tables.items()}):
        problems = workflows.check(given)["problems"]
        shared = {
            name.lower() for problem in problems if problem["kind"] == "shared_speakers" for name in problem["items"]
        }
        assert shared == {"anna", "7", "nan", "3"}
        assert [problem["message"].split()[0] for problem in problems if problem["kind"] == "no_speakers"] == ["1"]


def test_none_and_na_are_groups_where_the_other_values_say_so(tmp_path):
    for values, groups in (
        (["none", "mild"], ["none", "mild"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["NA", "31"], ["", "31"]),
    ):
        files, _ = two_tables(tmp_path, values[:1], values[1:], "kind")
        assert [u.value("kind") for u in read_corpus(Data(manifest=files, group="kind"))] == groups


def test_a_key_of_the_label_map_that_matches_nothing_is_named_and_so_are_rows_left_out(tmp_path):
    files, _ = two_tables(tmp_path, ["joy", "anger", "fear"], ["Happy."], "label")
    data = Data(manifest=files, label_map={"happy": "joy", "angre": "anger"}, labels=["joy", "anger"])
    listed = read_corpus(data, reading := Reading())
    assert [u.label for u in listed] == ["joy", "anger", "joy"]
    found = {problem.kind: problem.message for problem in reading.fallbacks}
    assert mentions(found["idle_key"], "'angre'", "'anger'")
    assert "fear (1)" in found["other_labels"]


def test_a_run_of_the_reader_before_goes_on_with_the_spellings_and_splits_that_it_has(tmp_path):
    files, _ = two_tables(tmp_path, ["Anna", "7"], ["anna", "7.0"])
    listed = read_corpus(data := Data(manifest=files))
    stored = [
        Utterance(u.id, u.audio, "joy", "female", speaker=name, split="dev")
        for u, name in zip(listed, ["Anna", "7", "anna", "7.0"], strict=True)
    ]
    assert fingerprint(stored) != fingerprint(listed) and upgrade.still_listed(stored, 0, 2, listed, data)
    stored[0].label = "anger"
    assert not upgrade.still_listed(stored, 0, 2, listed, data)
