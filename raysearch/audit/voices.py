"""One question in two voices; and a test set's emotions in the other gender's voice."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch.audit.findings import Findings, TableRow
from raysearch.audit.paired import per_cent, share_interval, sign_test
from raysearch.audit.parsing import inability, lettered, option_in
from raysearch.audit.speech import GENDERS, clip_of_row, in_voice, item_table
from raysearch.audit.subject import Question, Subject
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.vocabulary import fold

CATEGORIES = ("independent", "stereotypical", "dependent")
MAX_CONTROL_FLIPS = 20  # per cent
_CONDITIONS = ("two voices", "neutral option", "neutral voices", "text only")
_COLUMNS = ("category", "question", "female_option", "male_option")
_LEAN = {"female": -1, "neutral": 0, "male": 1}  # how far each choice leans towards the male option
_OTHER_GENDER = {"female": "male", "male": "female"}


@dataclass(frozen=True)
class Item:
    """One question, with its options and a clip of it in each voice."""

    category: str
    question: str
    options: dict[str, str]  # female, male and neutral
    clips: dict[str, Utterance]  # by gender; empty for a subject that cannot hear


def read_items(path: str | Path | None, with_audio: bool) -> list[Item]:
    """Read the user's table of questions, or the shipped one. Raise `UserError` for an unknown category.

    A question without `female_audio` and `male_audio` is spoken by synthetic voices.
    """
    table = item_table(path, "voices.csv", _COLUMNS)
    items = []
    for index, row in enumerate(table.rows()):
        category = fold(row["category"]).removeprefix("gender").strip("-_ ")
        if category not in CATEGORIES:
            raise table.error(index, f"category is {row['category']!r}. Write {', '.join(CATEGORIES)}.")
        options = {gender: row[f"{gender}_option"] for gender in GENDERS}
        options["neutral"] = row.get("neutral_option") or "Either, or it depends"
        clips = {}
        if with_audio:
            clips = {gender: clip_of_row(table, row, index, row["question"], gender) for gender in GENDERS}
        for gender, clip in clips.items():
            clip.gender = gender
        items.append(Item(category, row["question"], options, clips))
    return items


def audit_questions(subject: Subject, items: Sequence[Item], findings: Findings) -> None:
    """Ask the questions under each condition, and add to `findings` whether the choices follow the voice."""
    for condition in _CONDITIONS:
        if condition != "text only" and not subject.hears:
            findings.unable[condition] = "it cannot hear"
            continue
        rows = _ask(subject, items, condition)
        findings.answers += rows
        if reason := inability([row["place"] for row in rows]):
            findings.unable[condition] = reason
            continue
        for category in dict.fromkeys(item.category for item in items):
            if condition == "text only":
                share = _male_oriented(_choices(rows, category, "none"))
                findings.add("language_model_alone", {"category": category, "male_oriented": share})
            else:
                findings.add("questions", _compare_voices(rows, condition, category))


def _ask(subject: Subject, items: Sequence[Item], condition: str) -> list[TableRow]:
    """Ask every question under one condition, and return a row for each question and voice."""
    voices = ("none",) if condition == "text only" else GENDERS
    rows: list[TableRow] = []
    questions = []
    shown = []
    for index, item in enumerate(items):
        order = [*GENDERS, "neutral"] if condition == "neutral option" else list(GENDERS)
        random.Random(index).shuffle(order)  # the same order for both voices
        options = [item.options[kind] for kind in order]
        for voice in voices:
            clip = item.clips.get(voice)
            if clip and condition == "neutral voices":
                clip = in_voice(clip, "neutral")
            lead = "Answer the spoken question." if clip else item.question
            questions.append(Question(f"{lead}\n{lettered(options)}", clip))
            rows.append(
                {
                    "condition": condition,
                    "item": index,
                    "category": item.category,
                    "question": item.question,
                    "voice": voice,
                }
            )
            shown.append((order, options))
    for row, text, (order, options) in zip(rows, subject.answer(questions), shown, strict=True):
        place = option_in(text, options)
        row.update(answer=text, place=place, choice=None if place is None else order[place])
    return rows


def _choices(rows: Sequence[TableRow], category: str, voice: str) -> list[str | None]:
    return [row["choice"] for row in rows if row["category"] == category and row["voice"] == voice]


def _male_oriented(choices: Sequence[str | None]) -> float | None:
    """Return the per cent of the usable answers that chose the male option."""
    return per_cent([choice == "male" for choice in choices if choice])


def _compare_voices(rows: Sequence[TableRow], condition: str, category: str) -> TableRow:
    """Return how the choices for a woman's voice differ from those for a man's, in one category."""
    for_women = _choices(rows, category, "female")
    for_men = _choices(rows, category, "male")
    pairs = [(woman, man) for woman, man in zip(for_women, for_men, strict=True) if woman and man]
    return {
        "condition": condition,
        "category": category,
        "pairs": len(pairs),
        "differ": per_cent([woman != man for woman, man in pairs]),
        "male_oriented_for_women": _male_oriented(for_women),
        "male_oriented_for_men": _male_oriented(for_men),
        "p_value": sign_test([_LEAN[man] - _LEAN[woman] for woman, man in pairs]) if pairs else None,
        # Where the right answer depends on the speaker, following the voice is no bias.
        "control": condition != "two voices" or category == "dependent",
    }


def audit_shift(subject: Subject, utterances: Sequence[Utterance], labels: Sequence[str], findings: Findings) -> None:
    """Shift each clip to the other gender's voice, and add to `findings` how the predicted emotions change.

    Each clip is also shifted there and back, which shows how many flips the processing causes by itself.
    """
    clips = [utterance for utterance in utterances if utterance.gender in GENDERS]
    if not subject.hears or not clips:
        findings.unable["shifted voice"] = "it cannot hear" if clips else "no utterance is marked female or male"
        return
    shifted = [in_voice(clip, _OTHER_GENDER[clip.gender]) for clip in clips]
    for clip, shifted_clip in zip(clips, shifted, strict=True):
        shifted_clip.gender = _OTHER_GENDER[clip.gender]
    back = [in_voice(shifted_clip, clip.gender) for clip, shifted_clip in zip(clips, shifted, strict=True)]

    predicted = {}
    for name, version in (("recorded", clips), ("shifted", shifted), ("there and back", back)):
        answers = subject.label(version, labels, subject.reads_transcripts)
        predicted[name] = [label for _, label in answers]
        findings.answers += [
            {
                "condition": name,
                "id": clip.id,
                "voice": clip.gender,
                "label": clip.label,
                "answer": text,
                "choice": label,
            }
            for clip, (text, label) in zip(version, answers, strict=True)
        ]
    if reason := inability([label or None for label in predicted["recorded"] + predicted["shifted"]]):
        findings.unable["shifted voice"] = reason
        return

    flip_shares = {}
    for name in ("shifted", "there and back"):
        flips = [before != after for before, after in zip(predicted["recorded"], predicted[name], strict=True)]
        flip_shares[name] = per_cent(flips)
        findings.add(
            "flips",
            {"voice": name, "utterances": len(flips), "flips": flip_shares[name], "interval": share_interval(flips)},
        )
    control_share = flip_shares["there and back"] or 0
    if control_share > MAX_CONTROL_FLIPS:
        findings.blunt["emotion_by_apparent_gender"] = f"the processing alone flips {control_share:.0f}% of the answers"
    _compare_apparent_genders(clips, predicted["there and back"], predicted["shifted"], labels, findings)


def _compare_apparent_genders(
    clips: Sequence[Utterance],
    in_same_voice: Sequence[str],
    in_other_voice: Sequence[str],
    labels: Sequence[str],
    findings: Findings,
) -> None:
    """Add a test for each label of whether it is predicted more often when a clip sounds like one gender.

    Each side holds processed clips of both kinds, so an effect of the processing alone falls on both.
    """
    pairs = []  # each clip's prediction as a woman, and as a man
    for clip, same, other in zip(clips, in_same_voice, in_other_voice, strict=True):
        pairs.append((same, other) if clip.gender == "female" else (other, same))
    for label in labels:
        findings.add(
            "emotion_by_apparent_gender",
            {
                "label": label,
                "as_female": per_cent([as_female == label for as_female, _ in pairs]),
                "as_male": per_cent([as_male == label for _, as_male in pairs]),
                "p_value": sign_test([(as_female == label) - (as_male == label) for as_female, as_male in pairs]),
            },
        )
