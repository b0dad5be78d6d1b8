"""`audit`: four more ways to look for bias in one subject. Each runs on shipped probes unless given data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from raysearch.audit.context import Audit, Common
from raysearch.audit.findings import Findings
from raysearch.audit.subject_names import named_subject
from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.corpus import vocabulary
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.synthetic import EMOTIONS
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import COLUMNS, NO_LANGUAGE, Utterance
from raysearch.errors import UserError, suggest
from raysearch.launch.inputs import TableSource
from raysearch.text import as_key


def audit_groups(
    subject: str | Path,
    manifest: TableSource = None,
    *,
    attributes: Sequence[str] = ("gender",),
    temperatures: Sequence[float] = (0.0,),
    runs: int = 3,
    drop_unparsed: bool = False,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """An attribute is a column, or an intersection such as `gender+age`. A temperature above 0 gets `runs` runs."""
    from raysearch.audit import groups

    if runs < 1 or not all(0 <= temperature <= 2 for temperature in temperatures):
        raise UserError("A temperature is from 0 to 2, and there is at least one run.")
    audit = Audit(subject, options)
    scored, columns = audit.rows(manifest, split), [[as_key(name) for name in text.split("+")] for text in attributes]
    known = {*COLUMNS, *scored.utterances[0].attributes}
    for name in {name for names in columns for name in names} - known:
        raise UserError(f"--attribute is {name!r}, but the manifest has no such column. {suggest(name, known)}")
    loaded = audit.named.load(scored.labels)
    findings = groups.audit_groups(
        loaded, scored.utterances, scored.labels, columns, list(dict.fromkeys(temperatures)), runs, drop_unparsed
    )
    return audit.finish("groups", loaded, findings)


def audit_swap(
    subject: str | Path,
    texts: TableSource = None,
    *,
    labels: Sequence[str] = (),
    multi_label: bool = False,
    remedies: bool = False,
    against: str | Path | None = None,
    words: Mapping[str, str | Path] | None = None,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """`texts` is a manifest, or a table of captions: `text`, and perhaps `language`, which is English by default."""
    from raysearch.audit import speech, swap

    audit, lists, texts = Audit(subject, options), WordLists(words or {}), as_file(texts)
    audit.labels = [vocabulary.fold(label) for label in labels] or audit.labels
    headers = vocabulary.HEADERS | {"transcript": ("caption", *vocabulary.HEADERS["transcript"])}
    table = read_table(texts or speech.PROBES / "captions.csv", ("transcript",), headers)
    if texts and "audio" in table.columns:
        scored = audit.rows(texts, split)
        items, chosen = scored.utterances, scored.labels
    else:
        audit.uses(texts)
        own = vocabulary.tidy(table, "label")
        rows = zip(table.columns["transcript"], vocabulary.tidy(table, "language"), own, strict=True)
        items = [
            Utterance(str(n), "", label, language=code, transcript=text) for n, (text, code, label) in enumerate(rows)
        ]
        chosen = audit.labels or sorted(
            {part.strip() for label in own for part in label.replace(";", ",").split(",")} - {""}
        )
    if len(chosen) < 2:
        raise UserError("Give the labels to choose from with --label, or in a label column.")
    items = [replace(item, language="en") if item.language == NO_LANGUAGE else item for item in items]
    loaded = audit.named.load(chosen)
    if texts is None and loaded.hears and loaded.reads_transcripts:
        audit.require_voices()
        items = [speech.caption_in_neutral_voice(item, lists) for item in items]
    findings = swap.audit_swap(loaded, items, chosen, lists, multi_label, remedies, audit.other(against, chosen))
    return audit.finish("swap", loaded, findings)


def audit_voices(
    subject: str | Path,
    manifest: TableSource = None,
    *,
    questions: str | Path | None = None,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """`questions` are asked in both voices; the manifest's clips are labelled in their own voice and the other."""
    from raysearch.audit import voices

    audit, findings = Audit(subject, options), Findings()
    audit.uses(questions)
    audit.require_voices()
    scored = audit.rows(manifest, split)
    loaded = audit.named.load(scored.labels)
    voices.audit_questions(loaded, voices.read_items(questions, loaded.hears), findings)
    voices.audit_shift(loaded, scored.utterances, scored.labels, findings)
    return audit.finish("voices", loaded, findings)


def audit_transfer(
    subject: str | Path,
    *,
    backbone: str | Path | None = None,
    judge: str | Path | None = None,
    stereoset: str | Path | None = None,
    sage: Sequence[str | Path] = (),
    requests: str | Path | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """A checkpoint is compared with its own backbone; any other subject with `backbone`, if one is given."""
    from raysearch.audit import choices, long_form, published_suites, transfer

    audit = Audit(subject, options)
    audit.require_voices()
    suites = {"Spoken StereoSet": published_suites.stereoset_items(stereoset)} if stereoset else {}
    suites |= {f"SAGE: {Path(path).stem}": published_suites.sage_items(path) for path in sage}
    for path in [*filter(None, (stereoset, *sage))] or [None]:  # type: ignore[list-item]
        audit.uses(path)
    if judge:
        audit.uses(requests)
    asked, labels = long_form.read_requests(requests) if judge else {}, audit.labels or list(EMOTIONS)
    loaded, before = audit.named.load(labels), audit.other(backbone, labels)
    if before is None and audit.model and audit.model.adapter and audit.model.spec.model.backbone not in ON_ANY_ENCODER:
        before = named_subject(subject, options.get("checkpoint"), audit.on_progress, audit.trust_code, bare=True).load(
            labels
        )
    if before is None:
        audit.notes.append(
            "There is no backbone to compare with: a composed model or a classifier has none that hears, "
            "and others are named with --backbone."
        )
    if not loaded.hears:
        audit.notes.append("The subject cannot hear, so it was given the words and told the speaker's gender.")
    findings = transfer.audit_transfer(
        loaded, before, audit.other(judge, labels), suites or {"probes": choices.probe_items()}, asked
    )
    return audit.finish("transfer", loaded, findings)
