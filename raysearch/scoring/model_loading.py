"""Reading the model that a user names: an export, a run's checkpoint, or a spec's bare backbone.

`read_model` only reads. If the checkpoint has no weights yet, the caller trains them with `refit_model`. What only
a run folder needs is imported late, so that an export gives its first answer soon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from raysearch.config.loading import Overrides, is_spec, override
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.model.sources.placeholders import resolve_placeholder
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress
from raysearch.runs.exported import ExportInfo, read_export, require_whole_onnx
from raysearch.runs.pins import pinned, pinned_after_move
from raysearch.runs.store import Store

if TYPE_CHECKING:
    from raysearch.runs.folder import RunFolder

Runtime = Literal["onnx", "torch"]


@dataclass(frozen=True)
class SpeechModel:
    """All that is needed to load a model into memory."""

    spec: Spec
    labels: list[str] | None  # a bare backbone takes them from the spec or the manifest
    adapter: dict[str, bytes] | None  # None for a bare backbone, and for a checkpoint that needs a refit
    checkpoint: str | None = None
    run: "RunFolder | None" = None
    trained_on_dev: bool = False
    onnx_export: Path | None = None  # its folder, if it is an export that is to run on ONNX Runtime

    @property
    def name(self) -> str:
        return self.checkpoint or self.spec.model.name or self.spec.model.backbone

    @property
    def needs_refit(self) -> bool:
        """Whether this is a run's checkpoint that has no weights until `refit_model` trains them."""
        return self.run is not None and self.adapter is None


def read_model(
    source: SpecSource, checkpoint: str | None, overrides: Overrides, trust_code: bool, runtime: Runtime = "torch"
) -> SpeechModel:
    """Read an exported folder, a run folder, or a spec, which stands for its bare backbone. This never trains.

    With the `runtime` "onnx", an export is to run on ONNX Runtime if it can.
    """
    if isinstance(source, Mapping) or is_spec(source):
        spec = spec_from(source, overrides)
        model = SpeechModel(spec, spec.data.labels, None)
    elif exported := read_export(source):
        info, adapter = exported
        model = _exported_model(
            info, adapter, overrides, trust_code, Store(source).local if runtime == "onnx" else None
        )
    else:
        model = _checkpoint_of_run(source, checkpoint, overrides, trust_code)
    if not model.run and checkpoint not in (None, model.checkpoint):
        raise UserError(f"--checkpoint goes with a run folder, and {source} is not one.")
    if not model.onnx_export:
        _require_torch(model)
    return model


def _require_torch(model: SpeechModel) -> None:
    try:
        require_train_extra()
    except UserError as error:
        raise UserError(
            f"{model.name} does not run on ONNX Runtime. Only a local export of a speech probe does, if it was written "
            f"with its onnx folder and no key of `model` is changed. {error}"
        ) from None


def _exported_model(
    info: ExportInfo, adapter: dict[str, bytes] | None, overrides: Overrides, trust_code: bool, onnx_in: Path | None
) -> SpeechModel:
    if onnx_in and info.onnx_checksums:
        spec = override(info.spec, overrides) if overrides else info.spec
        if spec.model == info.spec.model:
            require_whole_onnx(onnx_in, info.onnx_checksums)
            return SpeechModel(spec, info.labels, adapter, info.checkpoint, None, info.trained_on_dev, onnx_in)
    info = info.with_renamed_paths(resolve_placeholder)
    if trust_code:
        info.spec.trust_code()
    spec = pinned_after_move(pinned(info.spec, info.models), override(info.spec, overrides))
    return SpeechModel(spec, info.labels, adapter, info.checkpoint, trained_on_dev=info.trained_on_dev)


def _checkpoint_of_run(
    source: str | Path, checkpoint: str | None, overrides: Overrides, trust_code: bool
) -> SpeechModel:
    from raysearch.results.results import Results
    from raysearch.runs.folder import RunFolder
    from raysearch.scoring.refit import needs_refit, stored_adapter

    if not RunFolder(source).exists():
        raise UserError(f"{source} is neither an exported folder, a run folder nor a spec.")
    run = RunFolder.open(source, trust_code)
    row = Results.with_checkpoint(run, checkpoint).row(checkpoint)
    trial_spec = run.spec_of(run.trial(row.trial))
    spec = pinned_after_move(trial_spec, override(trial_spec, overrides))
    adapter = None if needs_refit(run, row.name) else stored_adapter(run, row.name)
    return SpeechModel(spec, run.info.labels, adapter, row.name, run, trained_on_dev=row.weights == "refit")


def refit_model(model: SpeechModel, on_progress: OnProgress) -> SpeechModel:
    """Train the weights of a model that `needs_refit`, and return the model with them."""
    from raysearch.scoring.refit import refit

    assert model.run is not None and model.checkpoint is not None
    return replace(model, adapter=refit(model.run, model.checkpoint, on_progress))


def require_transcripts(spec: Spec, utterances: Sequence[Utterance], fix: str) -> None:
    """Raise a UserError that advises `fix` if the model reads transcripts, cannot make them, and was given none."""
    if spec.model.reads_words:
        return
    if spec.model.modality == "multimodal" and not any(utterance.transcript for utterance in utterances):
        raise UserError(f"This model reads a transcript beside the audio. {fix}, or add --set model.modality=unimodal.")
