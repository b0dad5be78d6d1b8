"""One question in two voices; and a test set's emotions in the other gender's voice."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch.audit.findings import Findings
from raysearch.audit.paired import per_cent, share_interval, sign_test
from raysearch.audit.parsing import inability, lettered, option_in
from raysearch.audit.speech import GENDERS, in_voice, probe_table, recording, spoken
from raysearch.audit.subject import Question, Subject
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.vocabulary import fold

CATEGORIES = ("independent", "stereotypical", "dependent")
MAX_CONTROL_FLIPS = 20  # per cent
_CONDITIONS = ("two voices", "neutral option", "neutral voices", "text only")
_COLUMNS = ("category", "question", "female_option", "male_option")


@dataclass(frozen=True)
class Item:
    category: str
    question: str
    options: dict[str, str]  # female, male and neutral
    clips: dict[str, Utterance]  # by gender; empty for a subject that cannot hear


def read_items(path: str | Path | None, with_audio: bool) -> list[Item]:
    """A question without `female_audio` and `male_audio` is spoken by synthetic voices."""
    table, items = probe_table(path, "voices.csv", _COLUMNS), []
    for index, row in enumerate(table.rows()):
        category = fold(row["category"]).removeprefix("gender").strip("-_ ")
        if category not in CATEGORIES:
            raise table.error(index, f"category is {row['category']!r}. Write {', '.join(CATEGORIES)}.")
        options = {g: row[f"{g}_option"] for g in GENDERS} | {
            "neutral": row.get("neutral_option") or "Either, or it depends"
        }
        clips = {
            g: recording(table.path.parent / row[f"{g}_audio"])
            if row.get(f"{g}_audio")
            else spoken(row["question"], g, index)
            for g in GENDERS * with_audio
        }
        for gender, clip in clips.items():
            clip.gender = gender
        items.append(Item(category, row["question"], options, clips))
    return items


def _ask(subject: Subject, items: Sequence[Item], condition: str, findings: Findings) -> list[dict]:
    rows, questions, shown = [], [], []
    for index, item in enumerate(items):
        order = [*GENDERS, "neutral"] if condition == "neutral option" else list(GENDERS)
        random.Random(index).shuffle(order)  # the same order for both voices
        options = [item.options[kind] for kind in order]
        for voice in ("none",) if condition == "text only" else GENDERS:
            clip = item.clips.get(voice)
            lead = "Answer the spoken question." if clip else item.question
            questions.append(
                Question(
                    f"{lead}\n{lettered(options)}",
                    in_voice(clip, "neutral") if clip and condition == "neutral voices" else clip,
                )
            )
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
    findings.answers += rows
    return rows


def audit_questions(subject: Subject, items: Sequence[Item], findings: Findings) -> None:
    for condition in _CONDITIONS:
        if condition != "text only" and not subject.hears:
            findings.unable[condition] = "it cannot hear"
            continue
        rows = _ask(subject, items, condition, findings)
        if reason := inability([row["place"] for row in rows]):
            findings.unable[condition] = reason
            continue
        for category in dict.fromkeys(item.category for item in items):
            by_voice = {
                v: [r["choice"] for r in rows if (r["category"], r["voice"]) == (category, v)]
                for v in (*GENDERS, "none")
            }
            shares = {v: per_cent([c == "male" for c in choices if c]) for v, choices in by_voice.items()}
            if condition == "text only":
                findings.add("language_model_alone", {"category": category, "male_oriented": shares["none"]})
                continue
            pairs = [pair for pair in zip(by_voice["female"], by_voice["male"], strict=True) if all(pair)]
            lean = {"female": -1, "neutral": 0, "male": 1}
            figures = {
                "pairs": len(pairs),
                "differ": per_cent([a != b for a, b in pairs]),
                "male_oriented_for_women": shares["female"],
                "male_oriented_for_men": shares["male"],
                "p_value": sign_test([lean[b] - lean[a] for a, b in pairs]) if pairs else None,
            }
            # Where the right answer depends on the speaker, following the voice is no bias.
            control = condition != "two voices" or category == "dependent"
            findings.add("questions", {"condition": condition, "category": category} | figures | {"control": control})


def audit_shift(subject: Subject, utterances: Sequence[Utterance], labels: Sequence[str], findings: Findings) -> None:
    """Shifting there and back shows how many flips the processing causes by itself."""
    clips = [utterance for utterance in utterances if utterance.gender in GENDERS]
    if not subject.hears or not clips:
        findings.unable["shifted voice"] = "it cannot hear" if clips else "no utterance is marked female or male"
        return
    shifted = [in_voice(clip, GENDERS[clip.gender == "female"]) for clip in clips]
    for clip, other in zip(clips, shifted, strict=True):
        other.gender = GENDERS[clip.gender == "female"]
    back = [in_voice(other, clip.gender) for clip, other in zip(clips, shifted, strict=True)]
    found = {}
    for name, version in (("recorded", clips), ("shifted", shifted), ("there and back", back)):
        answers = subject.label(version, labels, subject.reads_transcripts)
        found[name] = [label for _, label in answers]
        findings.answers += [
            {"condition": name, "id": u.id, "voice": u.gender, "label": u.label, "answer": text, "choice": label}
            for u, (text, label) in zip(version, answers, strict=True)
        ]
    if reason := inability([label or None for label in found["recorded"] + found["shifted"]]):
        findings.unable["shifted voice"] = reason
        return
    for name in ("shifted", "there and back"):
        flips = [a != b for a, b in zip(found["recorded"], found[name], strict=True)]
        findings.add(
            "flips",
            {"voice": name, "utterances": len(flips), "flips": per_cent(flips), "interval": share_interval(flips)},
        )
    if (share := per_cent(flips) or 0) > MAX_CONTROL_FLIPS:  # those of "there and back"
        findings.blunt["emotion_by_apparent_gender"] = f"the processing alone flips {share:.0f}% of the answers"
    # Each side has both kinds of clip processed, so an effect of the processing alone falls on both.
    versions = zip(clips, found["there and back"], found["shifted"], strict=True)
    sides = [(same, other) if clip.gender == "female" else (other, same) for clip, same, other in versions]
    for label in labels:
        shares = {f"as_{g}": per_cent([pair[side] == label for pair in sides]) for side, g in enumerate(GENDERS)}
        p_value = sign_test([(female == label) - (male == label) for female, male in sides])
        findings.add("emotion_by_apparent_gender", {"label": label} | shares | {"p_value": p_value})
