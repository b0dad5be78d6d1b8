"""What may be called a finding: one claim on a test split that can bear it, against an ERM that has finished."""

import shutil

import pytest

from raysearch import workflows
from raysearch.config.settings import ERM
from raysearch.corpus.clips import Clip
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.report.model_card import model_card
from raysearch.results.results import Results
from raysearch.results.split_metrics import with_intervals
from raysearch.runs.exported import ExportInfo
from raysearch.runs.folder import RunFolder
from tests.support.fake_runs import LABELS, FakeRun, fixed

UNFAIR, FAIR = (0.55, 0.85), (0.82, 0.82)


def searched(folder, **options):
    fake = FakeRun(folder, size=options.pop("size", 960), **options)
    fake.add_trial([UNFAIR])
    fake.add_trial([FAIR], fixed(0.3))
    return fake


def on_test(change):
    return lambda utterances: [
        change(utterance, n) for n, utterance in enumerate(u for u in utterances if u.split == "test")
    ]


def card(folder, checkpoint="t001-e01"):
    results = Results.open(folder)
    info = ExportInfo.model_construct(checkpoint=checkpoint, spec=results.spec, labels=LABELS, merged=False, models=[])
    return model_card(results, info, with_intervals(results.dev.estimate(checkpoint)), [], False).replace("\\", "")


@pytest.mark.parametrize(
    ("speaker", "words", "more"),
    [
        (lambda utterance, n: f"{utterance.gender}{n // 16 % 2}", "has 2 speaker(s), and needs 3 more", 3),
        (lambda utterance, n: f"{utterance.gender}{max(n // 16 - 48, 0)}", "12 speaker(s), who are so unequal", 4),
        (lambda utterance, n: "", "Fill in a speaker column", 5),
    ],
)
def test_too_few_speakers_are_refused_and_the_test_split_is_spared(tmp_path, cli, speaker, words, more):
    fake = searched(tmp_path, edit=on_test(lambda utterance, n: setattr(utterance, "speaker", speaker(utterance, n))))
    for claim in ({}, {"max_gap": 50}):
        verdict = workflows.confirm(tmp_path, **claim)
        assert (verdict["confirmed"], verdict["tested"], words in verdict["reason"]) == (False, [], True)
    assert (verdict["more_speakers"], fake.run.test.uses()) == ({"female": more, "male": more}, [])
    assert cli("confirm", tmp_path, "--check").code == 3


def test_the_same_call_returns_the_stored_verdict_and_another_claim_is_exploratory(tmp_path, cli):
    fake = searched(tmp_path)
    failed = workflows.confirm(tmp_path, max_gap=4, checkpoint="t001-e01")
    assert not failed["confirmed"] and workflows.confirm(tmp_path, max_gap=4, checkpoint="t001-e01") == failed
    looser = workflows.confirm(tmp_path, max_gap=40, checkpoint="t001-e01")
    assert (looser["tested"][0]["passed"], looser["exploratory"], looser["confirmed"]) == (True, True, False)
    assert (len(fake.run.test.uses()), fake.run.selection()) == (2, None)
    assert cli("confirm", tmp_path, "--max-gap=40", "--checkpoint=t001-e01", "--check").code == 3
    text, results = card(tmp_path), Results.open(tmp_path)
    assert "Confirmed" not in text and "1. Cannot confirm for t001-e01" in text and "1. Exploratory" in text
    assert "is at most 4." in card(tmp_path, "t000-e01")
    assert results.findings(results.row("t001-e01"))["confirmed"] == []


def test_a_finding_stays_one_however_often_it_is_asked_for(tmp_path, cli):
    fake = searched(tmp_path)
    first = workflows.confirm(tmp_path)
    workflows.confirm(tmp_path, max_gap=40)
    assert first["confirmed"] and cli("confirm", tmp_path, "--check", "--json").json == first
    assert len(fake.run.test.uses()) == 2 and "**Confirmed for t001-e01" in card(tmp_path)


def test_a_claim_that_was_cut_short_can_be_finished_but_not_changed(tmp_path, monkeypatch):
    searched(tmp_path / "a")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("raysearch.results.claims.testing.figures_on", lambda *_: 1 / 0)
        workflows.confirm(tmp_path / "a", max_gap=40)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert workflows.confirm(tmp_path / "a", max_gap=40)["confirmed"]
    assert workflows.confirm(tmp_path / "b", max_gap=41)["exploratory"]


@pytest.mark.parametrize("look", ["compare", "a run that it started from"])
def test_any_earlier_look_at_the_clips_counts(tmp_path, look):
    searched(first := tmp_path / "first")
    if look == "compare":
        workflows.compare(first, f"{first}:erm", split="test")
    else:
        workflows.confirm(first, max_gap=40)
        store = searched(tmp_path / "second", settings={"search.warm_start": [str(first)]}).run.store
        assert not RunFolder.open(store.location).test.uses()  # today the key does nothing
        released = {key: value for key, value in store.read_json("run.json").items() if key != "learnt_from"}
        released["spec"]["search"]["warm_start"] = [str(first)]
        store.write_json("run.json", released | {"format": 1})
    assert workflows.confirm(first if look == "compare" else tmp_path / "second")["exploratory"]


def test_nothing_is_claimed_against_an_unfinished_erm_and_a_claim_falls_when_erm_grows(tmp_path):
    fake = FakeRun(tmp_path / "early", size=960)
    fake.add_trial([UNFAIR], ended=False)
    fake.add_trial([FAIR], fixed(0.3))
    assert "ERM has not finished" in workflows.confirm(tmp_path / "early")["reason"] and not fake.run.test.uses()
    fake = searched(tmp_path / "grown")
    assert workflows.confirm(tmp_path / "grown")["confirmed"]
    fake.add_trial([(0.95, 0.95)], ERM | {"train.epochs": 9})
    again = workflows.confirm(tmp_path / "grown")
    assert (again["confirmed"], again["shown"], again["void_kind"]) == (False, None, "better_erm")
    assert "t002-e01" in again["void"] and again["void"] in again["reason"]
    assert "Confirmed" not in card(tmp_path / "grown")


def test_a_stored_pass_on_a_few_voices_is_no_finding(tmp_path):
    fake = searched(tmp_path)
    stored = workflows.confirm(tmp_path, max_gap=40)
    fake.run.test.record(fake.run.test.uses()[0], stored | {"resampling": stored["resampling"] | {"unit": "utterance"}})
    verdict = Results.open(tmp_path).verdict
    assert (verdict.confirmed, verdict.void_kind) == (False, "few_speakers")
    assert verdict.void in card(tmp_path) and "Confirmed" not in card(tmp_path)


def is_refused_for(verdict, lacking):
    return not verdict["tested"] and lacking in verdict["reason"]


def test_no_class_and_no_group_pass_over_none(tmp_path):
    def no_joy_for_men(utterance, _):
        utterance.label = LABELS[0] if (utterance.label, utterance.gender) == ("joy", "male") else utterance.label

    def a_group_in_dev_alone(utterances):
        for utterance in utterances[:12]:
            utterance.gender = "diverse"

    searched(tmp_path / "class", edit=on_test(no_joy_for_men))
    for claim in ({"max_recall_gap": 99}, {"max_gap": 99, "gap": "mean_recall_gap"}):
        assert is_refused_for(workflows.confirm(tmp_path / "class", **claim), "joy for male")
    assert "joy for male" in " ".join(workflows.confirm(tmp_path / "class", max_gap=99)["caveats"])
    searched(tmp_path / "group", edit=a_group_in_dev_alone)
    assert is_refused_for(workflows.confirm(tmp_path / "group", max_group_drop=50), "diverse")
    assert RunFolder(tmp_path / "group").test.uses() == []


@pytest.mark.parametrize(("count", "confirmed"), [(480, False), (5, True)])
def test_lost_test_clips_are_in_the_verdict_and_the_card_and_too_many_stop_it(tmp_path, count, confirmed):
    lost = [Clip(Utterance(f"lost{n}", "x.wav", "joy", "male", split="test"), "corrupt") for n in range(count)]
    searched(tmp_path, lost=lost)
    verdict, words = workflows.confirm(tmp_path), f"{count} of {480 + count} for male"
    assert (verdict["confirmed"], words in verdict["reason"], words in card(tmp_path)) == (confirmed, True, True)


def test_a_negative_number_of_seeds_is_refused_and_the_test_split_is_spared(tmp_path):
    fake = searched(tmp_path)
    with pytest.raises(UserError, match="-1"):
        workflows.confirm(tmp_path, seeds=-1)
    assert not fake.run.test.uses()
