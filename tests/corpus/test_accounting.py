"""Every part of the input is used, named or refused, and what a message advises works."""

import io
import json
import re
import shlex
import unicodedata

import numpy as np
import openpyxl
import pytest
from rich.console import Console

from raysearch import workflows
from raysearch.cli import printing
from raysearch.config.sections import Data
from raysearch.corpus.given_audio import audio_files
from raysearch.corpus.manifest import read_manifest
from raysearch.errors import UserError
from raysearch.progress import ignore
from raysearch.scoring.rows import rows_to_score
from tests.support.corpus import tone, write_csv, write_wav
from tests.support.media import write_media
from tests.support.messages import numbers_in

EMOTIONS = ("anger", "joy", "sadness")


@pytest.fixture
def rows(tmp_path):
    return [
        {
            "audio": write_wav(tmp_path / f"{n}.wav").name,
            "label": EMOTIONS[n % 3],
            "gender": ("female", "male")[n // 3 % 2],
            "speaker": f"s{n // 3}",
        }
        for n in range(18)
    ]


def predictions(count=240):
    random = np.random.default_rng(0)
    return [
        {
            "speaker": f"s{n // 30}",
            "gender": ("female", "male")[n // 30 % 2],
            "audio": f"{n}.wav",
            "label": EMOTIONS[n % 3],
            "prediction": EMOTIONS[(n + (random.random() < 0.25 + 0.06 * (n // 30 % 2))) % 3],
        }
        for n in range(count)
    ]


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def workbook(path, sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def problems(result):
    return {problem["kind"]: problem for problem in result["problems"]}


def advised(text):
    """The flags of the first sentence that has any."""
    found = re.search(r"(--(?:set|map|column) (?:'[^']*'|\S*[^\s.,]) ?)+", " ".join(text.split()))
    return shlex.split(found[0])


def followed(cli, *command):
    """Run a command that is refused, and then again as its message advises."""
    refused = cli(*command)
    assert refused.code != 0
    done = cli(*command, *advised(refused.err or refused.out), "--json")
    assert done.code == 0, done.err + done.out
    return json.loads(done.out)


def test_each_sheet_is_the_split_that_it_names_and_other_sheets_are_named(tmp_path, rows):
    sheets = {"Read me": [{"note": "x"}], "Train": rows[:6], "Validation": rows[6:12], "test set": rows[12:]}
    path = workbook(tmp_path / "corpus.xlsx", sheets)
    assert [row.split for row in read_manifest(path)] == ["train"] * 6 + ["dev"] * 6 + ["test"] * 6
    unused = problems(workflows.check(path))["unused_sheets"]
    assert unused["items"] == ["Read me"]
    assert unused["message"] in rows_to_score(path, "all", Data(), None, ignore).notes


def test_sheets_of_other_names_are_joined_unless_they_repeat_clips(tmp_path, rows):
    assert len(read_manifest(workbook(tmp_path / "a.xlsx", {"de": rows[:6], "en": rows[6:]}))) == 18
    with pytest.raises(UserError, match="sheet new, line 2"):
        read_manifest(workbook(tmp_path / "b.xlsx", {"old": rows, "new": rows}))
    with pytest.raises(UserError, match="ours, theirs"):
        workflows.metrics(workbook(tmp_path / "c.xlsx", {"ours": predictions(), "theirs": predictions()}))


def test_merged_cells_stand_in_each_row_and_are_refused_once_saved_as_text(tmp_path):
    table = predictions()
    ranges = [f"{column}{first}:{column}{first + 29}" for column in "AB" for first in range(2, 242, 30)]
    merged = workflows.metrics(workbook(tmp_path / "merged.xlsx", {"Sheet1": table}, ranges))
    assert merged == workflows.metrics(write_csv(tmp_path / "plain.csv", table))
    sparse = [row | ({"speaker": "", "gender": ""} if n % 30 else {}) for n, row in enumerate(table)]
    with pytest.raises(UserError, match="line 3: speaker"):
        workflows.metrics(write_csv(tmp_path / "sparse.csv", sparse))


def test_a_nested_field_never_hides_another_of_its_name(tmp_path):
    table = predictions()
    nested = [
        {"gender": r["gender"], "gold": {"label": r["label"]}, "model": {"label": r["prediction"]}} for r in table
    ]
    path = tmp_path / "nested.jsonl"
    path.write_text("\n".join(map(json.dumps, nested)))
    with pytest.raises(UserError, match="gold_label, model_label"):
        workflows.metrics(path)
    found = workflows.metrics(path, columns={"label": "gold_label", "prediction": "model_label"})
    assert found["avg_gap"] == workflows.metrics(write_csv(tmp_path / "plain.csv", table))["avg_gap"]


def test_columns_of_votes_are_named(tmp_path, rows):
    path = write_csv(
        tmp_path / "m.csv", [row | {"Angry": 2, "votes_joy": 1, "rater2": "joy", "age": 30} for row in rows]
    )
    assert problems(workflows.check(path))["unused_columns"]["items"] == ["Angry", "votes_joy", "rater2"]


def test_a_folders_audio_is_known_by_its_content_and_the_rest_is_named(tmp_path, caplog):
    for name, container, codec in (("1.aac", "adts", "aac"), ("2.aiff", "aiff", "pcm_s16be"), ("3", "mov", "aac")):
        write_media(tmp_path / name, container, codec, [tone()])
    (tmp_path / "notes.txt").write_text("Calls of Monday")
    assert [name for name, _ in audio_files(tmp_path, None, tmp_path)] == [
        str(tmp_path / name) for name in ("1.aac", "2.aiff", "3")
    ]
    assert "notes.txt" in caplog.text


def test_a_second_track_is_heard_and_named(tmp_path, rows):
    rows[0]["audio"] = write_media(tmp_path / "two.mp4", "mp4", "aac", [0 * tone(), tone()]).name
    result = workflows.check(write_csv(tmp_path / "m.csv", rows))
    assert result["utterances"] == 18 and len(problems(result)["tracks"]["items"]) == 1


def turns(folder, rows, sides, scale=1):
    write_wav(folder / "call.wav", np.stack([tone(300, 18), tone(900, 18)], axis=1))
    places = [{"start": n * scale, "end": (n + 1) * scale, "channel": sides[n % 2]} for n in range(18)]
    return write_csv(folder / "turns.csv", [r | {"audio": "call.wav"} | p for r, p in zip(rows, places, strict=True)])


@pytest.mark.parametrize("sides", [("ch_0", "ch_1"), ("Channel 1", "Channel 2"), ("CH-L", "CH-R"), ("0.0", "1.0")])
def test_named_channels(tmp_path, rows, sides):
    assert [row.channel for row in read_manifest(turns(tmp_path, rows, sides))] == [0, 1] * 9


@pytest.mark.parametrize("sides", [("agent", "customer"), ("ch_1", "ch_1")])
def test_a_channel_that_is_not_understood_stops_the_check(tmp_path, rows, cli, sides):
    assert followed(cli, "check", turns(tmp_path, rows, sides))["utterances"] == 18


@pytest.mark.parametrize(("scale", "cause"), [(1000, "milliseconds"), (16000, "samples")])
def test_times_outside_the_recording_name_their_likely_unit(tmp_path, rows, scale, cause):
    path = turns(tmp_path, rows, ("0", "1"), scale)
    assert cause in problems(workflows.check(path))["too_many_unusable"]["message"]
    if cause == "milliseconds":
        path.write_text(path.read_text().replace("start,end", "start_ms,end_ms"))
        assert workflows.check(path)["seconds"] == 18


def test_files_that_are_cut_already_or_hold_one_channel_already(tmp_path, rows):
    for row in rows:
        write_wav(tmp_path / row["audio"], tone(300 + 20 * rows.index(row), 1))
    cut = write_csv(tmp_path / "cut.csv", [row | {"start": 60 + n, "end": 61 + n} for n, row in enumerate(rows)])
    message = problems(workflows.check(cut))["too_many_unusable"]["message"]
    assert "cut already" in message
    (advice,) = re.findall(r"data\.columns\.\w+=null", message)
    assert workflows.check(cut, [advice.replace("COLUMN", name) for name in ("start", "end")])["seconds"] == 18

    mono = write_csv(tmp_path / "mono.csv", [row | {"channel": "right"} for row in rows])
    (advice,) = re.findall(r"data\.columns\.\w+=null", problems(workflows.check(mono))["too_many_unusable"]["message"])
    assert workflows.check(mono, [advice.replace("COLUMN", "channel")])["seconds"] == 18


def test_elans_export_and_a_time_whose_header_has_punctuation(tmp_path, rows, cli):
    write_wav(tmp_path / "call.wav", tone(300, 18))
    times = [
        {"Begin Time - hh:mm:ss.ms": f"00:00:{n:02}.000", "Begin Time - ss.msec": n, "Duration - msec": 500}
        for n in range(18)
    ]
    table = [row | {"audio": "call.wav"} | place for row, place in zip(rows, times, strict=True)]
    assert workflows.check(write_csv(tmp_path / "export.txt", table, delimiter="\t"))["seconds"] == 9
    frames = write_csv(tmp_path / "frames.txt", [row | {"Begin Time - hh:mm:ss:ff (PAL)": 3} for row in rows])
    assert followed(cli, "check", frames)["utterances"] == 18


@pytest.mark.parametrize("dropped", [["speaker"], ["speaker", "audio"]])
def test_stacked_runs_are_no_more_evidence_than_one(tmp_path, dropped):
    table = without(predictions(), *dropped)
    once = workflows.metrics(write_csv(tmp_path / "once.csv", table), intervals=True)
    stacked = [row | {"run": run} for run in range(4) for row in table]
    found = workflows.metrics(write_csv(tmp_path / "stacked.csv", stacked), intervals=True)
    assert found["noise_floor"]["p_value"] == pytest.approx(once["noise_floor"]["p_value"], abs=0.05)
    assert found["intervals"]["wf1"] == pytest.approx(once["intervals"]["wf1"], abs=0.5)


@pytest.mark.parametrize(("first_label", "first_answer"), [(1, 0), (0, 1)])
def test_classes_that_are_numbered_differently(tmp_path, cli, first_label, first_answer):
    table = [
        row
        | {"label": EMOTIONS.index(row["label"]) + first_label}
        | {"prediction": EMOTIONS.index(row["prediction"]) + first_answer}
        for row in predictions()
    ]
    found = followed(cli, "metrics", write_csv(tmp_path / "numbers.csv", table))
    assert found["wf1"] == pytest.approx(workflows.metrics(write_csv(tmp_path / "names.csv", predictions()))["wf1"])


def test_a_speaker_with_two_genders_is_refused(tmp_path, rows):
    rows[0]["gender"] = "male"
    problem = problems(workflows.check(write_csv(tmp_path / "m.csv", rows)))["two_genders"]
    assert problem["fatal"] and problem["items"] == ["s0"]
    with pytest.raises(UserError, match=r"s0 \(1 male, 2 female\)"):
        workflows.metrics(write_csv(tmp_path / "p.csv", [row | {"prediction": "joy"} for row in rows]))


def test_json_is_no_class(tmp_path, rows):
    regions = [row | {"label": json.dumps([{"start": n, "labels": [row["label"]]}])} for n, row in enumerate(rows)]
    with pytest.raises(UserError, match="Label Studio"):
        workflows.check(write_csv(tmp_path / "export.csv", regions))


def test_ratings_are_refused_and_can_be_cut_into_bands(tmp_path, rows, cli):
    rated = [row | {"label": 1 + n * 7 % 18 / 3} for n, row in enumerate(rows)]
    assert list(followed(cli, "check", write_csv(tmp_path / "m.csv", rated))["labels"].values()) == [6, 6, 6]
    scored = write_csv(tmp_path / "p.csv", [row | {"prediction": row["label"] + 0.01} for row in rated])
    assert followed(cli, "metrics", scored)["wf1"] == 100

    path = write_csv(tmp_path / "a.csv", [row | {"Arousal": n / 3} for n, row in enumerate(rows)])
    labels = workflows.check(path, ["data.columns.label=arousal:3,5"])["labels"]
    assert labels == {"arousal below 3": 9, "arousal from 3 to under 5": 6, "arousal from 5 up": 3}


@pytest.mark.parametrize("listed", ["/Users/me/Ärger/é{}.wav", "Ärger/é{}", "/data/upload/3/5f82c2d9-é{}.wav"])
def test_audio_is_found_in_either_unicode_form_and_under_an_uploads_name(tmp_path, rows, listed):
    folder = "Ärger/" if "Ärger" in listed else ""
    for n, row in enumerate(rows):
        write_wav(tmp_path / "originals" / unicodedata.normalize("NFD", f"{folder}é{n}.wav"))
        row["audio"] = listed.format(n)
    result = workflows.check(write_csv(tmp_path / "m.csv", rows), {"data.root": str(tmp_path / "originals")})
    assert (result["utterances"], result["left_out"]) == (18, 0)


def test_the_check_says_when_few_training_speakers_have_a_group(tmp_path, rows):
    split = [row | {"split": "train" if n < 12 else "dev"} for n, row in enumerate(rows)]
    assert "partly_known_groups" not in problems(workflows.check(write_csv(tmp_path / "all.csv", split)))
    some = [row | ({"gender": ""} if n < 6 else {}) for n, row in enumerate(split)]
    message = problems(workflows.check(write_csv(tmp_path / "some.csv", some)))["partly_known_groups"]["message"]
    assert numbers_in(message)[:2] == [2, 4]


def test_sixty_classes_in_forty_languages_fit_a_terminal(tmp_path, monkeypatch):
    table = [
        {"label": f"class{n}", "prediction": f"class{n}", "gender": gender, "language": f"language{language}"}
        for n in range(60)
        for language in range(40)
        for gender in ("female", "male")
    ]
    screen = io.StringIO()
    monkeypatch.setattr(printing, "console", lambda: Console(file=screen, width=80))
    printing.print_metrics(workflows.metrics(write_csv(tmp_path / "p.csv", table)))
    words = set(screen.getvalue().split())
    assert {f"class{n}" for n in range(60)} | {f"language{n}" for n in range(40)} <= words
    assert max(map(len, screen.getvalue().splitlines())) <= 80
