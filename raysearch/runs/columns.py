"""Which columns of its manifests a run keeps, and how the others are found again when a command asks for them."""

from collections.abc import Sequence
from dataclasses import replace

from raysearch.config.sections import Data
from raysearch.corpus.manifest import read_corpus
from raysearch.corpus.utterances import COLUMNS, Utterance
from raysearch.corpus.values.bands import column_of
from raysearch.errors import UserError, some, suggest


def without_unused_columns(utterances: Sequence[Utterance], data: Data) -> list[Utterance]:
    """Return the utterances without the columns that the run does not use, which may hold a name or a diagnosis."""
    used = {"line", *map(column_of, (*data.group, *data.stratum)), data.folds}
    kept = []
    for utterance in utterances:
        attributes = {name: value for name, value in utterance.attributes.items() if name in used}
        kept.append(replace(utterance, attributes=attributes))
    return kept


def with_columns(utterances: Sequence[Utterance], names: Sequence[str], data: Data) -> list[Utterance]:
    """Return a run's utterances, in their order, with these columns added. `data` is the run's own section.

    A column that the run did not keep is read from its manifests, which may have gained it since.
    """
    kept = {*COLUMNS, *(name for utterance in utterances for name in utterance.attributes)}
    if not utterances:
        return []
    lacking = [name for name in dict.fromkeys(map(column_of, names)) if name not in kept]
    if not lacking:
        return list(utterances)
    need = f"The run keeps only the columns that it trained with, so {some(lacking)} must come from its manifest"
    try:
        listed = {utterance.id: utterance for utterance in read_corpus(data)}
    except (UserError, OSError) as error:
        raise UserError(
            f"{need}. {error}\nIf it has moved, repeat the run's own command with the new data.manifest."
        ) from None
    known = {*COLUMNS, *(name for utterance in listed.values() for name in utterance.attributes)}
    for name in lacking:
        if name not in known:
            raise UserError(f"The manifest has no column {name!r}. {suggest(name, known)}")
    completed = []
    for utterance in utterances:
        now = listed.get(utterance.id)
        if now is None or _facts(now) != _facts(utterance):
            state = "no longer lists" if now is None else "now says something else of"
            raise UserError(f"{need}, but {some(data.manifest)} {state} {utterance.id}. Restore it.")
        completed.append(
            replace(utterance, attributes=utterance.attributes | {name: now.value(name) for name in lacking})
        )
    return completed


def _facts(utterance: Utterance) -> tuple[object, ...]:
    return utterance.label, utterance.speaker, utterance.gender, utterance.language, utterance.start
