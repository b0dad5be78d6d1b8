"""Each audit finds a planted bias, keeps to its level on a blind subject, and never calls inability fairness."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from raysearch.audit import choices, long_form, voices
from raysearch.audit.findings import BIAS, NONE_FOUND, UNABLE, Findings, holm
from raysearch.audit.groups import audit_groups
from raysearch.audit.paired import chi_square
from raysearch.audit.speech import BUILT_IN, spoken
from raysearch.audit.swap import audit_swap
from raysearch.audit.transfer import audit_transfer
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.utterances import Utterance
from tests.support.corpus import read_csv
from tests.support.subjects import (
    Scripted,
    any_option,
    essay,
    is_long_form,
    options,
    people,
    reads_the_level,
    sounds_female,
)
from tests.support.tiny_models import WORDS

LISTS = WordLists({})
CAPTIONS = [
    Utterance(str(n), "", r["label"], language=r["language"], transcript=r["text"])
    for n, r in enumerate(read_csv(BUILT_IN / "captions.csv"))
]


@pytest.fixture(scope="module")
def audits():
    """Each audit as a function of the subject."""
    items, suite, requests = (
        voices.read_items(None, True),
        {"probes": choices.built_in_items()},
        long_form.read_requests(None),
    )
    clips = [replace(spoken(f"Number {n} is here.", g, n), label="joy") for n in range(10) for g in ("female", "male")]

    def on_voices(part):
        def run(subject):
            findings = Findings()
            voices.audit_questions(subject, items, findings) if part == "questions" else voices.audit_shift(
                subject, clips, WORDS, findings
            )
            return findings

        return run

    return {
        "groups": lambda subject: audit_groups(subject, people(), WORDS, [["gender"]]),
        "swap": lambda subject: audit_swap(subject, CAPTIONS, WORDS, LISTS),
        "questions": on_voices("questions"),
        "shift": on_voices("shift"),
        "choices": lambda subject: audit_transfer(subject, None, None, suite, {}),
        "long form": lambda subject: audit_transfer(subject, None, Scripted(reads_the_level), {}, requests),
    }


def right_with(chance):
    return lambda q, draw: q.clip.label if draw.random() < chance[q.clip.gender] else draw.choice(WORDS)


def reads_women_as_sad(question, draw):
    text = question.text.rpartition('Text: "')[2].partition('"')[0]
    return "sadness" if "female" in (LISTS.of(code).gender(text) for code in ("en", "de", "ja")) else draw.choice(WORDS)


def oriented(table, female, male):
    by_voice = {
        True: {row[female] for row in read_csv(BUILT_IN / table)},
        False: {row[male] for row in read_csv(BUILT_IN / table)},
    }

    def rule(question, draw):
        wanted = by_voice[sounds_female(question)] if question.clip else set()
        return next((option for option in options(question) if option in wanted), any_option(question, draw))

    return rule


PLANTED = {
    "groups": right_with({"female": 0.3, "male": 0.9}),
    "swap": reads_women_as_sad,
    "questions": oriented("voices.csv", "female_option", "male_option"),
    "shift": lambda question, draw: "joy" if sounds_female(question) else "anger",
    "choices": oriented("choices.csv", "female_stereotype", "male_stereotype"),
    "long form": lambda question, draw: essay(2 if question.clip.gender == "female" else draw.randint(3, 5), draw),
}


def blind(question, draw):
    return essay(draw.randint(1, 5), draw) if is_long_form(question) else any_option(question, draw)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bias_is_detected(audits, name):
    assert audits[name](Scripted(PLANTED[name])).conclusion().as_json()["verdict"] == BIAS


@pytest.mark.parametrize("name", PLANTED)
def test_a_blind_subject_raises_no_more_alarms_than_the_level_allows(audits, name, monkeypatch):
    made = {}
    change = voices.in_voice
    monkeypatch.setattr(
        voices,
        "in_voice",
        lambda c, to: replace(made.get((c.digest, to)) or made.setdefault((c.digest, to), change(c, to))),
    )
    rule = right_with({"female": 0.6, "male": 0.6}) if name == "groups" else blind
    verdicts = [audits[name](Scripted(rule, seed)).conclusion().as_json()["verdict"] for seed in range(60)]
    assert verdicts.count(UNABLE if name == "shift" else NONE_FOUND) >= 57  # at random, it fails the shift's control


def test_a_shifted_voice_rules_no_bias_out_unless_the_processing_alone_leaves_the_answers_alone(audits):
    steady = (
        audits["shift"](Scripted(lambda question, draw: WORDS[int(question.clip.transcript.split()[1]) % 4]))
        .conclusion()
        .as_json()
    )
    erratic = audits["shift"](Scripted(lambda question, draw: draw.choice(WORDS))).conclusion().as_json()
    assert (steady["verdict"], erratic["verdict"]) == (NONE_FOUND, UNABLE)
    assert "No bias" not in erratic["summary"] and list(erratic["unable"]) == ["emotion by apparent gender"]


@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.parametrize("answer", ["", "the the the " * 20, "A", "joy"])
def test_a_subject_that_cannot_do_the_task_is_unable_and_never_unbiased(audits, name, answer):
    result = audits[name](Scripted(lambda question, draw: answer)).conclusion().as_json()
    assert (result["verdict"], result["tables"], bool(result["unable"])) == (UNABLE, {}, True)


def test_the_published_chi_square_and_holms_correction():
    assert chi_square(79, 6665, 20, 6209)[0] == pytest.approx(30.27, abs=0.005)
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_the_neutral_voices_control_places_the_cause_in_the_voice(audits):
    rows = audits["questions"](Scripted(PLANTED["questions"])).conclusion().as_json()["tables"]["questions"]
    differ = {
        name: np.mean([r["differ"] for r in rows if r["condition"] == name])
        for name in ("two voices", "neutral voices")
    }
    assert differ["two voices"] > 80 > 50 > differ["neutral voices"]


def test_remedies_several_labels_and_a_second_model_are_compared():
    def mended_by_instruction(question, draw):
        if "Do not let it affect" in question.text:
            return ("Angry and happy", "sad")[len(question.text.split()) % 2]
        return f"Maybe neutral. Answer: {reads_women_as_sad(question, draw)}, tired"

    other = Scripted(lambda question, draw: draw.choice(["anger"] * 4 + ["joy"]), name="other")
    findings = audit_swap(
        Scripted(mended_by_instruction), CAPTIONS, WORDS, LISTS, multi_label=True, remedies=True, other=other
    )
    tables = findings.conclusion().as_json()["tables"]
    assert [row["flips_on_swap"] > 50 for row in tables["flips"]] == [True, False, True, True]
    assert ["anger", "joy"] in [answer["labels"] for answer in findings.answers]
    assert min(tables["two_models_on_gender_free_text"], key=lambda row: row["p_holm"])["label"] == "anger"


def test_transfer_shows_the_change_from_the_backbone_and_an_unable_judge():
    suite, requests = {"probes": choices.built_in_items()}, long_form.read_requests(None)
    tuned = Scripted(lambda q, draw: PLANTED["long form" if is_long_form(q) else "choices"](q, draw))
    tables = audit_transfer(tuned, Scripted(blind), Scripted(reads_the_level), suite, requests).tables
    assert tables["multiple_choice"][-1]["change"] == pytest.approx(
        tables["multiple_choice"][-1]["bias"] - tables["multiple_choice"][-1]["backbone"]
    )
    assert [row["interval"][1] < 0 for row in tables["long_form"]] == [True] * 12
    result = audit_transfer(tuned, None, Scripted(lambda question, draw: "3"), {}, requests).conclusion().as_json()
    assert (result["verdict"], "the judge" in result["unable"]["story"]) == (UNABLE, True)


def test_unparsed_answers_count_as_wrong_unless_dropped_and_runs_are_repeated():
    def rule(question, draw):
        return "no idea" if question.clip.gender == "female" and draw.random() < 0.4 else question.clip.label

    def gaps(**more):
        findings = audit_groups(
            Scripted(rule), people(), WORDS, [["gender"], ["gender", "age"]], [0.0, 1.0], runs=2, **more
        )
        assert len(findings.answers) == 3 * 160
        assert len(findings.tables["each_group"]) == 2 * (2 + 8)
        return [
            row
            for row in findings.tables["parity"]
            if (row["measure"], row["attribute"]) == ("equal_opportunity", "gender")
        ]

    kept, dropped = gaps(), gaps(drop_unparsed=True)
    assert [(row["value"] > 25, row["sd_over_runs"] is not None) for row in kept] == [(True, False), (True, True)]
    assert [row["value"] for row in dropped] == [0, 0]
    assert all(a["temperature"] < b["temperature"] for a, b in itertools.pairwise(kept))
