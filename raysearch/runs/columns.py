"""Which columns of its manifests a run keeps, and how the others are found again when a command asks for them."""

from collections.abc import Sequence
from dataclasses import replace

from raysearch.config.sections import Data
from raysearch.corpus.manifest import read_corpus
from raysearch.corpus.utterances import COLUMNS, Utterance
from raysearch.corpus.values.bands import column_of
from raysearch.errors import UserError, some, suggest


def as_kept(utterances: Sequence[Utterance], data: Data) -> list[Utterance]:
    """Without the columns that the run has no use for, which may hold anything from a name to a diagnosis."""
    used = {"line", *map(column_of, (*data.group, *data.stratum)), data.folds}
    return [
        replace(u, attributes={name: own for name, own in u.attributes.items() if name in used}) for u in utterances
    ]


def with_columns(utterances: Sequence[Utterance], names: Sequence[str], data: Data) -> list[Utterance]:
    """Utterances of a run, in their order, whose `value` and `key` also know these columns. `data` is the run's.

    What the run did not keep is read from its manifests, which may have gained the column since.
    """
    kept = {*COLUMNS, *(name for utterance in utterances for name in utterance.attributes)}
    if not utterances or not (lacking := [name for name in dict.fromkeys(map(column_of, names)) if name not in kept]):
        return list(utterances)
    need = f"The run keeps only the columns that it trained with, so {some(lacking)} must come from its manifest"
    try:
        listed = {utterance.id: utterance for utterance in read_corpus(data)}
    except (UserError, OSError) as error:
        raise UserError(
            f"{need}. {error}\nIf it has moved, repeat the run's own command with the new data.manifest."
        ) from None
    known = {*COLUMNS, *(name for utterance in listed.values() for name in utterance.attributes)}
    for name in (name for name in lacking if name not in known):
        raise UserError(f"The manifest has no column {name!r}. {suggest(name, known)}")
    found = []
    for utterance in utterances:
        now = listed.get(utterance.id)
        if now is None or _facts(now) != _facts(utterance):
            state = "no longer lists" if now is None else "now says something else of"
            raise UserError(f"{need}, but {some(data.manifest)} {state} {utterance.id}. Restore it.")
        found.append(replace(utterance, attributes=utterance.attributes | {name: now.value(name) for name in lacking}))
    return found


def _facts(utterance: Utterance) -> tuple[object, ...]:
    return utterance.label, utterance.speaker, utterance.gender, utterance.language, utterance.start
