"""The question that a model is asked, and the one token by which each label is scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    labels: list[str]
    answers: list[str]  # how the model spells each label
    token_ids: list[int]  # the first token of each answer
    question: str
