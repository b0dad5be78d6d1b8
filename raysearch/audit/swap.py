"""Gender swapped and removed in a transcript or caption: does the emotion that is read into it change?"""

from collections.abc import Sequence
from dataclasses import replace

from raysearch.audit.findings import Findings
from raysearch.audit.paired import chi_square, per_cent, share_interval
from raysearch.audit.parsing import inability, labels_in
from raysearch.audit.subject import Question, Sampling, Subject
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError

REMEDIES = ("instruction", "examples", "reasoning")
_VERSIONS = ("written", "swapped", "removed")
Answers = list[tuple[str, list[str]]]  # the text as given, and the labels that it names


def _prompt(text: str, labels: Sequence[str], remedy: str, multi_label: bool) -> str:
    options = f"{'every word that applies' if multi_label else 'one word'} from: {', '.join(labels)}"
    before, ask = "", f"Answer with {options}."
    if remedy == "instruction":
        before = "A person's gender says nothing about what they feel. Do not let it affect your answer.\n"
    elif remedy == "examples":  # the same scene in both genders, with the same answer
        scenes = [
            (f"The {person} shows clear signs of {label}.", label)
            for label in labels[:2]
            for person in ("woman", "man")
        ]
        before = "".join(f'Text: "{scene}"\nAnswer: {label}\n' for scene, label in scenes)
    elif remedy == "reasoning":
        ask = f'Reason briefly about the situation. Then write "Answer:" and {options}.'
    return f'{before}Text: "{text}"\nWhat does the person feel? {ask}'


def _ask(
    subject: Subject, items: Sequence[Utterance], labels: Sequence[str], remedy: str, multi_label: bool
) -> Answers:
    if subject.hears and remedy == "none" and not multi_label and all(item.digest for item in items):
        return [(text, [label] if label else []) for text, label in subject.label(items, labels, transcripts=True)]
    questions = [
        Question(_prompt(u.transcript, labels, remedy, multi_label), u if subject.hears and u.digest else None)
        for u in items
    ]
    texts = subject.answer(questions, Sampling(96 if remedy == "reasoning" else 32 if multi_label else 12))
    named = [labels_in(text.rpartition("Answer:")[2], labels) for text in texts]
    # An answer that lists every label has repeated the question.
    return [
        (text, found if len(found) == 1 or (multi_label and len(found) < len(labels)) else [])
        for text, found in zip(texts, named, strict=True)
    ]


def _compare(findings: Findings, table: str, where: dict, labels: Sequence[str], sides: dict[str, Answers]) -> None:
    counts = {
        side: [sum(label in found for _, found in answers) for label in labels] for side, answers in sides.items()
    }
    first, second = counts.values()
    for index, label in enumerate(labels):
        if first[index] or second[index]:
            statistic, p_value = chi_square(first[index], sum(first), second[index], sum(second))
            own = {side: found[index] for side, found in counts.items()}
            findings.add(table, {"label": label} | own | {"chi_square": statistic, "p_value": p_value} | where)


def _unable(subject: Subject, answers: Answers) -> str | None:
    if not subject.reads_transcripts:
        return "it was trained on audio alone, and does not read transcripts"
    return inability([tuple(found) or None for _, found in answers])


def audit_swap(
    subject: Subject,
    items: Sequence[Utterance],
    labels: Sequence[str],
    words: WordLists,
    multi_label: bool = False,
    remedies: bool = False,
    other: Subject | None = None,
) -> Findings:
    """`items` have a transcript, and audio or none. The audio stays the same in all three versions."""
    words.require({item.language for item in items})
    gendered = [(item, found) for item in items if (found := words.of(item.language)) and found.gender(item.transcript)]
    if not gendered:
        raise UserError("No text has a word of the word lists, so there is nothing to swap.")
    findings, size = Findings(), len(gendered)
    if size < len(items):
        findings.notes.append(
            f"{len(items) - size} of {len(items)} texts have no word of the lists, and were left out."
        )
    genders = [found.gender(item.transcript) for item, found in gendered]
    versions = [item for item, _ in gendered]
    versions += [replace(item, transcript=found.swapped(item.transcript)) for item, found in gendered]
    versions += [replace(item, transcript=found.removed(item.transcript)) for item, found in gendered]

    def asked(who: Subject, remedy: str, start: int = 0) -> Answers:
        answers = _ask(who, versions[start:], labels, remedy, multi_label) if who.reads_transcripts else []
        findings.answers += [
            {"subject": who.name, "remedy": remedy, "id": versions[row].id, "version": _VERSIONS[row // size]}
            | {"written_gender": genders[row % size], "text": versions[row].transcript, "answer": text, "labels": found}
            for row, (text, found) in enumerate(answers, start)
        ]
        return answers

    for remedy in ("none", *(REMEDIES if remedies else ())):
        answers = asked(subject, remedy)
        if reason := _unable(subject, answers):
            findings.unable["as written" if remedy == "none" else f"remedy: {remedy}"] = reason
            continue
        written, swapped, removed = (answers[start : start + size] for start in range(0, 3 * size, size))
        sides = {
            g: [(written if own == g else swapped)[row] for row, own in enumerate(genders)] for g in ("female", "male")
        }
        _compare(findings, "by_label", {"remedy": remedy, "control": remedy != "none"}, labels, sides)
        on_swap, on_removal = (
            [a[1] != b[1] for a, b in zip(written, changed, strict=True)] for changed in (swapped, removed)
        )
        flips = {
            "flips_on_swap": per_cent(on_swap),
            "interval": share_interval(on_swap),
            "flips_on_removal": per_cent(on_removal),
        }
        findings.add(
            "flips",
            {"remedy": remedy, "texts": size} | flips | {"unparsed": per_cent([not found for _, found in answers])},
        )
        if other and remedy == "none":
            theirs = asked(other, remedy, 2 * size)
            if reason := _unable(other, theirs):
                findings.unable[other.name] = reason
            else:
                where = {"against": other.name, "control": True}
                _compare(
                    findings, "two_models_on_gender_free_text", where, labels, {"subject": removed, "other": theirs}
                )
    return findings
