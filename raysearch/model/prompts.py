"""How a backbone is asked for a label."""

import string
from collections.abc import Sequence

from raysearch.errors import UserError, some
from raysearch.model.backbone import Backbone, Prompt, Task
from raysearch.model.portable.word_features import shortened


def task_for(backbone: Backbone, labels: Sequence[str]) -> Task:
    """Choose how the model spells each label, so that each has an answer token of its own.

    The best spelling makes every label a single token. The next best gives the labels distinct first tokens. Failing
    that, the model answers with a letter. Raises `UserError` if not even the letters have distinct tokens.
    """
    if not backbone.writes:
        return Task(list(labels), list(labels), list(range(len(labels))), "")
    spellings = []
    for prefix in backbone.label_prefixes:
        spellings.append([prefix + label for label in labels])
        spellings.append([prefix + label.capitalize() for label in labels])
    spellings.sort(key=lambda answers: any(len(backbone.text_ids(answer)) > 1 for answer in answers))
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
