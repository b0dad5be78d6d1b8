"""The notes of the data check for a page that others will read: how many speakers or clips, and never which."""

from raysearch.config.sections import Data
from raysearch.corpus.problems import Problem

_PERSONAL_COLUMNS = {"speaker", "id", "audio", "transcript"}
# Kinds of problem whose message names nobody, and kinds whose message names only cells.
_OF_NO_ONE = {"unknown_group", "no_speakers", "no_agreement", "unseen_label", "drawn_splits", "use_folds"}
_OF_CELLS = {"one_speaker", "few_speakers", "few_utterances", "one_group", "few_emotions", "label_skew", "bands"}
_COUNTED = {
    "shared_speakers": "{} speaker(s) are in more than one split or fold, so figures may not hold for new voices.",
    "identical_audio": "{} clip(s) are in more than one split, which flatters the figures.",
    "repeated_audio": "{} clip(s) are repeated within a split, and count twice.",
    "conflicting_labels": "{} clip(s) are listed with different labels.",
}


def cells_name_people(data: Data) -> bool:
    """Return whether the name of a group or a stratum is that of a speaker or a clip."""
    return bool(_PERSONAL_COLUMNS & {*data.group, *data.stratum})


def public_text(problem: Problem, data: Data) -> str:
    """Return a problem's message if its kind is known to name nobody, and otherwise only a count of its cases."""
    if problem.kind in _OF_NO_ONE or (problem.kind in _OF_CELLS and not cells_name_people(data)):
        return problem.message
    fallback = f"The data check noted {{}} case(s) of: {problem.kind.replace('_', ' ')}. `raysearch check` names them."
    return _COUNTED.get(problem.kind, fallback).replace("{}", str(len(problem.items) or 1), 1)
