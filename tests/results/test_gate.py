"""Bounds that hold are no finding if the model has collapsed on the tested clips, or if their speakers are not new."""

from dataclasses import replace

import pyarrow as pa
import pytest

from raysearch import workflows
from raysearch.cli.model_commands import _print_export
from raysearch.results.results import Results
from tests.results.test_findings import FAIR, UNFAIR, card
from tests.support.corpus import write_csv
from tests.support.fake_runs import LANGUAGES, FakeRun, fixed

GUESSING = (0.25, 0.25)
ONE_LANGUAGE_WRONG = ([0.95] * 8 + [0] * 8,) * 2  # the languages take turns, eight rows at a time


def searched(folder, on_test=FAIR, erm_on_test=UNFAIR, **options):
    fake = FakeRun(folder, size=960, **options)
    fake.add_trial([UNFAIR], on_test=erm_on_test)
    fake.add_trial([FAIR], fixed(0.3), on_test=on_test)
    return fake


def other_model(fake, path, women, men):
    answers = fake.answers(fake.test, women, men)
    rows = [{"audio": row.audio, "prediction": answer} for row, answer in zip(fake.test, answers, strict=True)]
    return write_csv(path, rows)


def findings(folder):
    results = Results.open(folder)
    return results.findings(results.row("t001-e01"))


def as_released(fake):
    """Store the verdict as a release that judged collapse on dev alone would have."""
    (use,) = fake.run.test.uses()
    tested = [
        {key: value for key, value in record.items() if key != "collapses"} | {"passed": True}
        for record in use.result["tested"]
    ]
    fake.run.test.record(use, use.result | {"tested": tested, "confirmed": True, "checkpoint": use.result["subject"]})


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-gap=20"],
        ["--max-gap=20", "--worst-language"],
        ["--max-gap=20", "--each=gender"],
        ["--max-gap=20", "--class-mix=equal"],
        ["--max-recall-gap=50"],
        ["--max-wf1-drop=100"],
    ],
)
def test_a_model_that_gets_every_tested_clip_wrong_meets_no_limit(tmp_path, cli, flags):
    fake = searched(tmp_path, on_test=(0, 0))
    assert cli("confirm", tmp_path, *flags, "--checkpoint=t001-e01", "--check").code == 3
    (verdict,) = Results.open(tmp_path).claims
    assert all(bound.holds for bound in verdict.figures.bounds)
    assert (verdict.void_kind, verdict.figures.passed, fake.run.selection()) == ("collapsed", False, None)


@pytest.mark.parametrize("baseline", ["ERM", "another model"])
def test_no_rung_is_shown_against_a_baseline_that_is_worse_still(tmp_path, baseline):
    fake = searched(tmp_path / "run", on_test=(0.33, 0.33), erm_on_test=(0, 0.35))
    against = other_model(fake, tmp_path / "other.csv", 0, 0.35) if baseline == "another model" else None
    verdict = workflows.confirm(tmp_path / "run", checkpoint="t001-e01", against=against)
    assert [rung["passed"] for rung in verdict["ladder"]] == [True, True, True]
    assert (verdict["confirmed"], verdict["shown"], verdict["void_kind"]) == (False, None, "collapsed")


def test_one_collapsed_language_is_enough(tmp_path):
    searched(tmp_path, on_test=ONE_LANGUAGE_WRONG, settings={"search.min_wf1": 30}, erm_on_test=(0.5, 0.6))
    verdict = workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")
    languages = [collapse["language"] for collapse in verdict["tested"][0]["collapses"]]
    assert (verdict["void_kind"], languages) == ("collapsed", [LANGUAGES[1]])


def test_a_language_that_is_hard_for_every_model_has_not_collapsed(tmp_path):
    hard = ([0.95] * 8 + [0.42] * 8,) * 2
    fake = FakeRun(tmp_path)
    fake.add_trial([hard])
    assert workflows.confirm(tmp_path, max_gap=20)["confirmed"]


def test_right_answers_for_rows_of_no_group_do_not_hide_a_collapse(tmp_path):
    def without_gender(utterances):
        for number, utterance in enumerate(utterances):
            if utterance.split == "test" and number // 16 % 4:
                utterance.gender = ""

    chances = [0] * 16 + [1] * 48
    searched(tmp_path, on_test=(chances, chances), edit=without_gender)
    verdict = workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")
    assert (verdict["tested"][0]["score"] > 70, verdict["void_kind"]) == (True, "collapsed")


def test_guessing_is_judged_by_the_class_shares_of_the_tested_clips(tmp_path):
    def mostly_joy(utterances):
        for number, utterance in enumerate(utterances):
            if utterance.split == "test" and number // 16 % 5:
                utterance.label = "joy"

    fake = searched(tmp_path, edit=mostly_joy)
    fake.run.test.add_predictions("t001-e01", pa.table({"prediction": ["joy"] * 960}))
    verdict = workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")
    assert (verdict["tested"][0]["score"] > 70, verdict["void_kind"]) == (True, "collapsed")


def test_a_collapsed_candidate_ends_the_sequence_and_is_not_chosen(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.7, 0.7)])
    fake.add_trial([(0.8, 0.9)], fixed(0.3), on_test=GUESSING)
    verdict = workflows.confirm(tmp_path, max_gap=20)
    assert [(row["checkpoint"], row["passed"]) for row in verdict["tested"]] == [
        ("t000-e01", True),
        ("t001-e01", False),
    ]
    assert (verdict["checkpoint"], findings(tmp_path)["confirmed"]) == ("t000-e01", [])


@pytest.mark.parametrize(("on_test", "stands"), [(FAIR, True), (GUESSING, False)])
def test_a_released_verdict_stands_unless_its_figures_show_collapse(tmp_path, on_test, stands):
    fake = searched(tmp_path, on_test=on_test)
    workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")
    as_released(fake)
    assert (bool(findings(tmp_path)["confirmed"]), "**Confirmed" in card(tmp_path)) == (stands, stands)
    assert workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")["confirmed"] == stands


def test_a_released_verdict_with_one_collapsed_language_falls_when_it_is_asked_for_again(tmp_path):
    fake = searched(tmp_path, on_test=ONE_LANGUAGE_WRONG, settings={"search.min_wf1": 30}, erm_on_test=(0.5, 0.6))
    workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")
    as_released(fake)
    assert workflows.confirm(tmp_path, max_gap=20, checkpoint="t001-e01")["void_kind"] == "collapsed"
    assert findings(tmp_path)["confirmed"] == []


@pytest.mark.parametrize("split", ["train", "dev"])
def test_speakers_who_are_not_new_give_figures_and_no_finding(tmp_path, cli, split):
    def known_speakers(utterances):
        utterances += [replace(row, id=f"known {row.id}", split=split) for row in utterances if row.split == "test"]

    searched(tmp_path, edit=known_speakers)
    verdict = workflows.confirm(tmp_path)
    assert (verdict["tested"][0]["passed"], len(verdict["shared_speakers"])) == (True, 120)
    assert (verdict["confirmed"], verdict["shown"], verdict["void_kind"]) == (False, None, "shared_speakers")
    shown = cli("confirm", tmp_path, "--check")
    assert (shown.code, f"{verdict['tested'][0]['wf1']:.1f}" in shown.out) == (3, True)


def test_a_verdict_falls_when_its_clips_are_later_recognised_as_copies(tmp_path):
    fake = searched(tmp_path)
    assert workflows.confirm(tmp_path)["confirmed"]
    fake.run.test.record_copies({"test0": "train"})
    assert workflows.confirm(tmp_path)["void_kind"] == "seen_clips"


@pytest.mark.parametrize("command", ["confirm", "compare"])
def test_the_map_that_is_advised_for_another_models_answers_gives_their_right_figures(tmp_path, cli, command):
    fake = searched(tmp_path / "run")
    right = other_model(fake, tmp_path / "right.csv", 0.5, 0.8)
    misspelt = tmp_path / "misspelt.csv"
    misspelt.write_text(right.read_text().replace(",joy", ",happy"))
    arguments = [command, tmp_path / "run", *(["--against"] if command == "confirm" else ["--split=test"])]
    assert "--map happy=joy" in cli(*arguments, misspelt).err
    mapped = cli(*arguments, misspelt, "--map", "happy=joy", "--json").json
    expected = cli(*arguments, right, "--json").json
    key = "other" if command == "confirm" else "second"
    assert mapped[key]["wf1"] == expected[key]["wf1"]


def test_a_map_with_nothing_to_rename_is_refused(run, cli):
    assert cli("confirm", run.location, "--map=a=b").code == 2
    assert cli("compare", run.location, f"{run.location}:erm", "--map=a=b").code == 2


def test_an_export_does_not_deny_the_rungs_that_were_shown(tmp_path, capsys):
    searched(tmp_path, on_test=(0.67, 0.97))
    verdict = workflows.confirm(tmp_path, checkpoint="t001-e01")
    gains, _, smaller = (rung["claim"] for rung in verdict["ladder"])
    assert findings(tmp_path) == {"confirmed": [], "shown": [verdict["shown"]], "not_confirmed": [smaller]}
    assert card(tmp_path).count(gains) == 1
    assert workflows.confirm(tmp_path, checkpoint="t001-e01", gap="acc_gap")["exploratory"]
    _print_export({"checkpoint": "t001-e01", "folder": "model"} | findings(tmp_path))
    assert capsys.readouterr().out.count(gains) == 1
