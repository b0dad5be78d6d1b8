"""From what a user types to a model that can be used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raysearch.config.loading import Overrides, is_spec, override
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.model.sources.placeholders import resolve_placeholder
from raysearch.optional_dependencies import require_train_extra
from raysearch.results.results import Results
from raysearch.runs.exported import read_export
from raysearch.runs.folder import RunFolder
from raysearch.runs.pins import after_a_move, pinned
from raysearch.scoring.refit import adapter_of


@dataclass(frozen=True)
class SpeechModel:
    spec: Spec
    labels: list[str] | None  # a bare backbone takes them from the spec or the manifest
    adapter: dict[str, bytes] | None
    checkpoint: str | None = None
    run: RunFolder | None = None
    trained_on_dev: bool = False

    @property
    def name(self) -> str:
        return self.checkpoint or self.spec.model.name or self.spec.model.backbone


def open_model(model: SpecSource, checkpoint: str | None, overrides: Overrides, trust_code: bool) -> SpeechModel:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone."""
    if isinstance(model, Mapping) or is_spec(model):
        spec = spec_from(model, overrides)
        found = SpeechModel(spec, spec.data.labels, None)
    elif exported := read_export(model):
        info, adapter = exported[0].with_places(resolve_placeholder), exported[1]
        if trust_code:
            info.spec.trust_code()
        spec = after_a_move(pinned(info.spec, info.models), override(info.spec, overrides))
        found = SpeechModel(spec, info.labels, adapter, info.checkpoint, trained_on_dev=info.trained_on_dev)
    elif RunFolder(model).exists():
        record = Results.with_checkpoint(run := RunFolder.open(model, trust_code), checkpoint).row(checkpoint)
        trained = run.spec_of(run.trial(record.trial))
        spec = after_a_move(trained, override(trained, overrides))
        adapter = adapter_of(run, record.name)
        found = SpeechModel(spec, run.info.labels, adapter, record.name, run, record.weights == "refit")
    else:
        raise UserError(f"{model} is neither an exported folder, a run folder nor a spec.")
    if not found.run and checkpoint not in (None, found.checkpoint):
        raise UserError(f"--checkpoint goes with a run folder, and {model} is not one.")
    require_train_extra()
    return found


def require_transcripts(spec: Spec, utterances: Sequence[Utterance], fix: str) -> None:
    if spec.model.modality == "multimodal" and not any(utterance.transcript for utterance in utterances):
        raise UserError(f"This model reads a transcript beside the audio. {fix}, or add --set model.modality=unimodal.")
