"""Models that are evaluated or audited as they are, and files that list them."""

from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from raysearch.config.loading import read_yaml, spec_file
from raysearch.config.model_names import located_model, with_located_models
from raysearch.config.sections import Model
from raysearch.config.spec import validated
from raysearch.errors import UserError
from raysearch.schema import Section


class Served(Section):
    """A model behind an OpenAI-compatible address. The API key is no setting: only its variable's name is."""

    url: str
    model: str = Field(min_length=1)
    key_variable: str | None = None
    hears: bool = True
    concurrency: int = Field(4, ge=1, le=256)
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    extra: dict[str, Any] = {}  # further fields of each request

    @model_validator(mode="after")
    def _address_is_plain(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise ValueError("url must be like http://HOST:PORT/v1, with no key in it; a key comes from key_variable")
        return self


class SubjectSettings(Section):
    """One zero-shot subject, which is a speech model, a text model or a served model."""

    speech: Model | None = None  # a backbone with no adapter
    text: str | None = None  # a language model that only reads: its hub name or folder
    served: Served | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.speech, self.text, self.served)) != 1:
            raise ValueError("a subject has exactly one of speech, text and served")
        return self

    def located(self, folder: Path) -> Self:
        """Return a copy with an absolute path for each model that is a folder.

        A relative path counts from `folder` or from the current folder.
        """
        if self.text:
            return self.model_copy(update={"text": located_model(self.text, folder)})
        if self.speech:
            given = with_located_models(self.speech.model_dump(exclude_unset=True), folder, "model.")
            return self.model_copy(update={"speech": Model.model_validate(given)})
        return self


class _SubjectsFile(Section):
    version: int = Field(1, ge=1, le=1)
    subjects: dict[str, SubjectSettings] = Field(min_length=1)


def load_subjects(path: str | Path) -> dict[str, SubjectSettings] | None:
    """Return the subjects that a YAML file lists, by name, or None if it is another kind of spec.

    Invalid settings raise `UserError`.
    """
    file = spec_file(path)
    tree = read_yaml(file)
    if "subjects" not in tree:
        return None
    try:
        subjects = validated(_SubjectsFile, tree).subjects
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return {name: subject.located(file.parent) for name, subject in subjects.items()}
