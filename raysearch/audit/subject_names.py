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
from raysearch.scoring.model_loading import SpeechModel, read_model, refit_model


def zero_shot_subjects(text: SpecSource) -> dict[str, SubjectSettings] | None:
    """Return the settings of the zero-shot subjects that `text` names, or None if it names something else.

    It may be `http://HOST/v1#MODEL`, `text:MODEL`, or a file of subjects, with `#NAME` for one of them.
    """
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
    if not listed or not name:
        return listed
    if name not in listed:
        raise UserError(f"{place} has no subject {name!r}. {suggest(name, listed)}")
    return {name: listed[name]}


def zero_shot(name: str, settings: SubjectSettings, labels: Sequence[str], on_progress: OnProgress) -> Subject:
    """Load the subject that the settings describe. Only a local one needs the `train` extra."""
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
    """A subject that is not loaded yet. `load` takes the labels, which may be known only once the data is read."""

    load: Callable[[Sequence[str]], Subject]
    model: SpeechModel | None = None


def named_subject(
    text: str | Path, checkpoint: str | None, on_progress: OnProgress, trust_code: bool, bare: bool = False
) -> Named:
    """Find the one subject that `text` names: a zero-shot subject, a run, an export or a spec.

    With `bare`, a trained model is taken without its adapter. A file of several subjects raises `UserError`.
    """
    listed = zero_shot_subjects(text)
    if listed is not None:
        if len(listed) > 1:
            raise UserError(f"{text} lists several subjects. Name one, as in {text}#{next(iter(listed))}.")
        listed_name, settings = next(iter(listed.items()))
        return Named(lambda labels: zero_shot(listed_name, settings, labels, on_progress))
    model = read_model(text, checkpoint, (), trust_code)
    if model.needs_refit:
        model = refit_model(model, on_progress)
    from raysearch.audit.local import SpeechSubject

    name = f"the backbone of {model.name}" if bare else model.name
    adapter = None if bare else model.adapter
    return Named(lambda labels: SpeechSubject(name, model.spec, model.labels or labels, adapter, on_progress), model)
