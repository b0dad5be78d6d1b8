"""The question that a model is asked, and the one token by which each label is scored."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raysearch.errors import UserError, some
from raysearch.model.backbone import Backbone, Prompt


@dataclass(frozen=True)
class Task:
    labels: list[str]
    answers: list[str]  # how the model spells each label
    token_ids: list[int]  # the first token of each answer
    question: str

    @classmethod
    def of(cls, backbone: Backbone, labels: Sequence[str]) -> "Task":
        """Prefer a spelling in which every label is one token, then distinct first tokens, then letters."""
        if not backbone.writes:
            return cls(list(labels), list(labels), list(range(len(labels))), "")
        cases: tuple[Callable[[str], str], ...] = (str, str.capitalize)
        spellings = [[prefix + case(label) for label in labels] for prefix in backbone.label_prefixes for case in cases]
        spellings.sort(key=lambda answers: any(len(backbone.text_ids(answer)) > 1 for answer in answers))
        alphabet = string.ascii_letters.swapcase()[: len(labels)]
        lettered = [[prefix + letter for letter in alphabet] for prefix in backbone.label_prefixes]
        for answers in spellings + lettered:
            token_ids = [backbone.text_ids(answer)[0] for answer in answers]
            if len(set(token_ids)) == len(labels):
                options, by_letter = [answer.strip() for answer in answers], answers not in spellings
                if by_letter:
                    options = [f"{letter} ({label})" for letter, label in zip(options, labels, strict=True)]
                return cls(list(labels), answers, token_ids, backbone.question(options, by_letter))
        raise UserError(
            f"The {len(labels)} labels ({some(labels)}) cannot each have an answer token of their own. "
            "Check the label column, or restrict it with data.labels."
        )

    def prompt(self, backbone: Backbone, transcript: str) -> Prompt:
        """Only the transcript is ever shortened, never the audio or the question."""
        if not backbone.writes:
            return Prompt([], [])
        if backbone.settings.modality == "unimodal" or not transcript:
            return backbone.prompt(self.question, None)
        transcript = transcript.replace("<|", "< |")  # it must not spell a chat template's control token
        ids, limit = backbone.text_ids(transcript), backbone.settings.max_transcript_tokens
        if len(ids) > limit:
            transcript = backbone.tokenizer.decode(ids[:limit]).rstrip("\ufffd")
        return backbone.prompt(self.question, transcript)
