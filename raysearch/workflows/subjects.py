"""From what a user types to a model that can be used, evaluated or audited."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch import user_code
from raysearch.analysis.choice import checkpoint_to_use
from raysearch.audit.subject import Subject
from raysearch.config.loading import Overrides, is_spec, override
from raysearch.config.spec import Spec, validated
from raysearch.config.subjects import SubjectSettings, load_subjects
from raysearch.errors import UserError, suggest
from raysearch.progress import OnProgress
from raysearch.runs.exported import read_export
from raysearch.runs.folder import RunFolder
from raysearch.runs.pins import after_a_move, pinned
from raysearch.workflows.inputs import SpecSource, spec_from
from raysearch.workflows.refit import adapter_of
from raysearch.workflows.run_setup import require_train_extra


@dataclass(frozen=True)
class SpeechModel:
    spec: Spec
    labels: list[str] | None  # a bare backbone takes them from the spec or the manifest
    adapter: dict[str, bytes] | None
    checkpoint: str | None = None
    run: RunFolder | None = None

    @property
    def name(self) -> str:
        return self.checkpoint or self.spec.model.name or self.spec.model.backbone


def open_model(model: SpecSource, checkpoint: str | None, overrides: Overrides, trust_code: bool) -> SpeechModel:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone."""
    if isinstance(model, Mapping) or is_spec(model):
        spec = spec_from(model, overrides)
        found = SpeechModel(spec, spec.data.labels, None)
    elif exported := read_export(model):
        info, adapter = exported
        if trust_code:
            info.spec.trust_code()
        spec = after_a_move(pinned(info.spec, info.models), override(info.spec, overrides))
        found = SpeechModel(spec, info.labels, adapter, info.checkpoint)
    elif RunFolder(model).exists():
        record = checkpoint_to_use(run := RunFolder.open(model, trust_code), checkpoint)
        trained = run.spec_of(run.trial(record.trial))
        spec = after_a_move(trained, override(trained, overrides))
        found = SpeechModel(spec, run.info.labels, adapter_of(run, record.name), record.name, run)
    else:
        raise UserError(f"{model} is neither an exported folder, a run folder nor a spec.")
    if checkpoint not in (None, found.checkpoint):
        raise UserError(f"--checkpoint goes with a run folder, and {model} is not one.")
    require_train_extra()
    return found


def zero_shot_subjects(text: SpecSource) -> dict[str, SubjectSettings] | None:
    """`http://HOST/v1#MODEL`, `text:MODEL`, or a file of subjects, with `#NAME` for one of them. Else None."""
    if isinstance(text, Mapping):
        return None
    text = str(text)
    place, _, name = text.partition("#")
    if text.startswith(("http://", "https://")):
        if not name:
            raise UserError("A served model's address ends in its name: http://HOST:PORT/v1#MODEL.")
        return {name: validated(SubjectSettings, {"served": {"url": place, "model": name}})}
    if text.startswith("text:"):
        return {text.removeprefix("text:"): SubjectSettings(text=text.removeprefix("text:"))}
    listed = load_subjects(place) if is_spec(place) else None
    if listed and name and name not in listed:
        raise UserError(f"{place} has no subject {name!r}. {suggest(name, listed)}")
    return {name: listed[name]} if listed and name else listed


def zero_shot(name: str, settings: SubjectSettings, labels: Sequence[str], on_progress: OnProgress) -> Subject:
    if settings.served:
        from raysearch.audit.served import ServedSubject

        return ServedSubject(name, settings.served, on_progress)
    require_train_extra()
    from raysearch.audit.local import SpeechSubject, TextSubject

    if settings.speech:
        user_code.trust(settings.speech.backbone)
        spec = Spec(model=settings.speech).with_settings({"resources.micro_batch_size": 8})
        return SpeechSubject(name, spec, labels, None, on_progress)
    return TextSubject(name, settings.text or "", on_progress)


@dataclass(frozen=True)
class Named:
    """A subject before it is loaded, which may take knowing the labels."""

    load: Callable[[Sequence[str]], Subject]
    model: SpeechModel | None = None


def named_subject(
    text: str | Path, checkpoint: str | None, on_progress: OnProgress, trust_code: bool, bare: bool = False
) -> Named:
    if (listed := zero_shot_subjects(text)) is not None:
        if len(listed) > 1:
            raise UserError(f"{text} lists several subjects. Name one, as in {text}#{next(iter(listed))}.")
        return Named(lambda labels: zero_shot(*next(iter(listed.items())), labels, on_progress))
    model = open_model(text, checkpoint, (), trust_code)
    from raysearch.audit.local import SpeechSubject

    name, adapter = (f"the backbone of {model.name}", None) if bare else (model.name, model.adapter)
    return Named(lambda labels: SpeechSubject(name, model.spec, model.labels or labels, adapter, on_progress), model)
