"""What the four audits share: the subject, its data, and the place for the result."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from raysearch.audit.findings import Findings
from raysearch.audit.subject import Subject
from raysearch.audit.subject_names import named_subject
from raysearch.config.sections import Data
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.synthetic import VERSION, synthesise_corpus
from raysearch.errors import UserError
from raysearch.features.cache import cache_root
from raysearch.launch.inputs import TableSource
from raysearch.progress import OnProgress, ignore
from raysearch.runs.audits import AuditFolder, AuditResult
from raysearch.runs.folder import RunFolder
from raysearch.runs.store import Store
from raysearch.scoring.rows import RowsToScore, record_test_use, rows_to_score

_BUILT_IN_SEED = 2**20
_BUILT_IN_SPEAKERS = {"test": {"female": 5, "male": 5}}
_BUILT_IN_NOTE = "The built-in items are this project's own, model-labelled and few. Any speech in them is synthetic."


class Common(TypedDict, total=False):
    """The keyword options that every audit takes."""

    checkpoint: str | None
    run: str | Path | None  # whose report gets the result; by default the subject's own run
    out: str | Path | None  # a folder for the result, in place of a run's
    trust_code: bool
    on_progress: OnProgress


class Audit:
    """The context of one audit. It finds the subject, reads the data, collects notes and stores the result."""

    def __init__(self, subject: str | Path, options: Common) -> None:
        self.on_progress = options.get("on_progress", ignore)
        self.trust_code = options.get("trust_code", False)
        self.named = named_subject(subject, options.get("checkpoint"), self.on_progress, self.trust_code)
        self.model = self.named.model
        self.notes: list[str] = []
        self.sources: list[str] = []
        self._scored: RowsToScore | None = None

        run_folder = self.model.run if self.model else None
        if run := options.get("run"):
            run_folder = RunFolder.open(run)
        out = options.get("out")
        self._folder = run_folder.audits if run_folder and not out else AuditFolder(Store(out or "audits"))

        model_labels = self.model.labels if self.model else None
        self.labels = model_labels or (run_folder.info.labels if run_folder else None)

    def uses(self, path: str | Path | None) -> None:
        """Record a file as a source of the data. None stands for the items that ship with raysearch."""
        self.sources.append(Path(path).name if path else "probes")
        if path is None and _BUILT_IN_NOTE not in self.notes:
            self.notes.append(_BUILT_IN_NOTE)

    def require_voices(self) -> None:
        """Raise `UserError` unless the speech synthesiser is installed."""
        if importlib.util.find_spec("espeakng_loader") is None:
            raise UserError(
                "The built-in items are spoken by espeakng-loader. Install it, or raysearch's `train` extra."
            )

    def rows(self, manifest: TableSource, split: str | None) -> RowsToScore:
        """Return the utterances of a split. Without a manifest, a small corpus is synthesised."""
        manifest = as_file(manifest)
        self.uses(manifest)
        if manifest is None:
            self.require_voices()
            manifest = synthesise_corpus(
                cache_root() / f"demo-{VERSION}/probes", _BUILT_IN_SEED, self.on_progress, _BUILT_IN_SPEAKERS
            )
        data = self.model.spec.data if self.model else Data()
        run = self.model.run if self.model else None
        scored = rows_to_score(manifest, split, data, self.labels, self.on_progress, run)
        self._scored = scored
        return scored

    def other(self, subject: str | Path | None, labels: Sequence[str]) -> Subject | None:
        """Load a second subject, such as a judge, if one is named."""
        return named_subject(subject, None, self.on_progress, self.trust_code).load(labels) if subject else None

    def finish(self, audit: str, subject: Subject, findings: Findings) -> dict[str, Any]:
        """Draw the conclusion, store it with every answer, and return it as JSON with its `folder`."""
        if self._scored:
            record_test_use(self.model, self._scored, "audit")
            self.notes += self._scored.notes
        findings.notes += self.notes
        data = ", ".join(dict.fromkeys(self.sources))
        result = AuditResult(audit=audit, subject=subject.name, data=data, **dict(findings.conclusion()))
        return result.as_json() | {"folder": self._folder.add(result, findings.answers)}
