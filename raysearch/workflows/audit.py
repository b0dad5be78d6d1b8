"""`audit`: four more ways to look for bias in one subject. Each runs on shipped probes unless given data."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from raysearch.audit.findings import Findings
from raysearch.audit.subject import Subject
from raysearch.config.sections import ON_ANY_ENCODER, Data
from raysearch.data import vocabulary
from raysearch.data.cache import cache_root
from raysearch.data.gendered_words import WordLists
from raysearch.data.in_memory import as_file
from raysearch.data.synthetic import EMOTIONS, VERSION, synthesise_corpus
from raysearch.data.table_reading import read_table
from raysearch.data.utterances import COLUMNS, NO_LANGUAGE, Utterance
from raysearch.errors import UserError, suggest
from raysearch.progress import OnProgress, ignore
from raysearch.runs.audits import AuditFolder, AuditResult
from raysearch.runs.folder import RunFolder
from raysearch.runs.store import Store
from raysearch.text import as_key
from raysearch.workflows.evaluate import Scored, record_test_use, rows_to_score
from raysearch.workflows.inputs import TableSource
from raysearch.workflows.subjects import named_subject

_PROBE_SEED, _PROBE_SPEAKERS = 2**20, {"test": {"female": 5, "male": 5}}
_PROBE_NOTE = "The probes are this project's own, model-labelled and few. Any speech in them is synthetic."


class Common(TypedDict, total=False):
    checkpoint: str | None
    run: str | Path | None  # whose report gets the result; by default the subject's own run
    out: str | Path | None  # a folder for the result, in place of a run's
    trust_code: bool
    on_progress: OnProgress


class _Audit:
    """What the four audits share: the subject, its data, and the place for the result."""

    def __init__(self, subject: str | Path, options: Common) -> None:
        self.on_progress = options.get("on_progress", ignore)
        self.trust_code = options.get("trust_code", False)
        self.named = named_subject(subject, options.get("checkpoint"), self.on_progress, self.trust_code)
        self.model, self.notes, self.sources = self.named.model, list[str](), list[str]()
        self._scored: Scored | None = None
        run, out = options.get("run"), options.get("out")
        home = RunFolder.open(run) if run else self.model.run if self.model else None
        self._folder = home.audits if home and not out else AuditFolder(Store(out or "audits"))
        self.labels = (self.model.labels if self.model else None) or (home.info.labels if home else None)

    def uses(self, path: str | Path | None) -> None:
        self.sources.append(Path(path).name if path else "probes")
        if path is None and _PROBE_NOTE not in self.notes:
            self.notes.append(_PROBE_NOTE)

    def require_voices(self) -> None:
        if importlib.util.find_spec("espeakng_loader") is None:
            raise UserError("The probes are spoken by espeakng-loader. Install it, or raysearch's `train` extra.")

    def rows(self, manifest: TableSource, split: str | None) -> Scored:
        self.uses(manifest := as_file(manifest))
        if manifest is None:
            self.require_voices()
            manifest = synthesise_corpus(
                cache_root() / f"demo-{VERSION}/probes", _PROBE_SEED, self.on_progress, _PROBE_SPEAKERS
            )
        scored = rows_to_score(
            manifest, split, self.model.spec.data if self.model else Data(), self.labels, self.on_progress
        )
        self._scored = scored
        return scored

    def other(self, subject: str | Path | None, labels: Sequence[str]) -> Subject | None:
        return named_subject(subject, None, self.on_progress, self.trust_code).load(labels) if subject else None

    def finish(self, audit: str, subject: Subject, findings: Findings) -> dict[str, Any]:
        if self._scored:
            record_test_use(self.model, self._scored, "audit")
            self.notes += self._scored.notes
        findings.notes += self.notes
        data = ", ".join(dict.fromkeys(self.sources))
        result = AuditResult(audit=audit, subject=subject.name, data=data, **dict(findings.conclusion()))
        return result.as_json() | {"folder": self._folder.add(result, findings.answers)}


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
    audit = _Audit(subject, options)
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

    audit, lists, texts = _Audit(subject, options), WordLists(words or {}), as_file(texts)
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

    audit, findings = _Audit(subject, options), Findings()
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

    audit = _Audit(subject, options)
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
