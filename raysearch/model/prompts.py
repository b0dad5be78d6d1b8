"""How a backbone is asked for a label."""

import itertools
import string
from collections.abc import Sequence

from raysearch.errors import UserError, some
from raysearch.model.backbone import Backbone, Prompt, Task
from raysearch.model.portable.word_features import shortened


def _spellings(backbone: Backbone, labels: Sequence[str]) -> list[list[str]]:
    """Return the ways to spell the labels, from the likeliest to follow the prompt.

    The prefix matters most: a word with a leading space is far in the tail where a reply begins. Within a prefix,
    labels that are single tokens come first, and a reply's first word is capitalised.
    """

    def has_long_answers(answers: list[str]) -> bool:
        return any(len(backbone.text_ids(answer)) > 1 for answer in answers)

    by_prefix = {
        prefix: [[prefix + label for label in labels], [prefix + label.capitalize() for label in labels]]
        for prefix in backbone.label_prefixes
    }
    if backbone.settings.answer_spelling == "shortest":
        return sorted(itertools.chain(*by_prefix.values()), key=has_long_answers)
    spellings = []
    for prefix, (as_given, capitalised) in by_prefix.items():
        spellings += sorted([as_given, capitalised] if prefix else [capitalised, as_given], key=has_long_answers)
    return spellings


def task_for(backbone: Backbone, labels: Sequence[str]) -> Task:
    """Choose how the model spells each label, so that each has an answer token of its own.

    It takes the likeliest spelling that gives the labels distinct first tokens. Failing that, the model answers with a
    letter. Raises `UserError` if not even the letters have distinct tokens.
    """
    if not backbone.writes:
        return Task(list(labels), list(labels), list(range(len(labels))), "")
    spellings = _spellings(backbone, labels)
    alphabet = (string.ascii_uppercase + string.ascii_lowercase)[: len(labels)]
    lettered = [[prefix + letter for letter in alphabet] for prefix in backbone.label_prefixes]
    for answers in spellings + lettered:
        token_ids = [backbone.text_ids(answer)[0] for answer in answers]
        if len(set(token_ids)) == len(labels):
            options = [answer.strip() for answer in answers]
            by_letter = answers not in spellings
            if by_letter:
                options = [f"{letter} ({label})" for letter, label in zip(options, labels, strict=True)]
            return Task(list(labels), answers, token_ids, backbone.question(options, by_letter))
    raise UserError(
        f"The {len(labels)} labels ({some(labels)}) cannot each have an answer token of their own. "
        "Check the label column, or restrict it with data.labels."
    )


def prompt_for(backbone: Backbone, task: Task, transcript: str) -> Prompt:
    """Return the prompt for one utterance. Only the transcript is ever shortened, never the audio or the question."""
    if not backbone.writes:
        return Prompt([], [])
    if backbone.settings.modality == "unimodal" or not transcript:
        return backbone.prompt(task.question, None)
    transcript = shortened(backbone.tokenizer, transcript, backbone.settings.max_transcript_tokens)
    return backbone.prompt(task.question, transcript)
