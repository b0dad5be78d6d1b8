"""From what a user types to a subject that can be evaluated or audited."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch import user_code
from raysearch.audit.settings import SubjectSettings, load_subjects
from raysearch.audit.subject import Subject
from raysearch.config.loading import is_spec
from raysearch.config.spec import Spec, validated
from raysearch.errors import UserError, suggest
from raysearch.launch.inputs import SpecSource
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress
from raysearch.scoring.model_loading import SpeechModel, open_model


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
        model = text.removeprefix("text:")
        return {model: SubjectSettings(text=model).located(Path.cwd())}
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
