"""A subject behind an OpenAI-compatible address."""

import base64
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import openai

from raysearch.audit.settings import Served
from raysearch.audit.subject import GREEDY, Question, Sampling, Subject
from raysearch.errors import ServiceError, UserError
from raysearch.features.cache import cache_root
from raysearch.features.decoded import read_clip
from raysearch.features.samples import SAMPLE_RATE, wav_bytes
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress, ignore
from raysearch.runs.store import Store

DEFAULT_KEY_VARIABLE = "RAYSEARCH_API_KEY"  # not OPENAI_API_KEY, which must not go to whatever address is given

REASONING_TOKENS = 4096  # a reasoning model's thoughts count towards its limit
_QUIRKS = {  # what OpenAI's models refuse, and what the user must then know
    "audio": "refuses a request with no audio, so text alone is sent with half a second of silence.",
    "temperature": "takes no temperature, so its answers are drawn at its own, and may differ between runs.",
    "max_tokens": "",
}


class ServedSubject(Subject):
    """A model that is asked through a chat API.

    Every answer is cached as it arrives, so a run that is cut short asks only for the rest.
    """

    def __init__(self, name: str, settings: Served, on_progress: OnProgress = ignore) -> None:
        self.name = name
        self.hears = settings.hears
        self._settings = settings
        self._on_progress = on_progress
        self._key = os.environ.get(settings.key_variable or DEFAULT_KEY_VARIABLE, "").strip()
        if settings.key_variable and not self._key:
            raise UserError(
                f"{name} needs a key in the environment variable {settings.key_variable}, which is not set."
            )
        # The client waits out Retry-After, and otherwise backs off, on 429, 5xx, time-outs and lost connections.
        self._client = openai.OpenAI(
            base_url=settings.url, api_key=self._key or "none", timeout=settings.timeout, max_retries=settings.retries
        )
        self._quirks = frozenset[str]()
        self._cache = Store(cache_root() / "answers-1")

    def answer(self, questions: Sequence[Question], sampling: Sampling = GREEDY) -> list[str]:
        distinct = {self._cache_name(question, sampling): question for question in questions}
        answers: dict[str, str] = {}
        failures: list[Exception] = []

        def fetch(name: str) -> None:
            cached = self._cache.read_json(name)
            if cached is not None:
                answers[name] = cached
            elif not failures:  # after one failure, those that are waiting are not sent
                try:
                    answers[name] = self._ask(distinct[name], sampling)
                    self._cache.write_json(name, answers[name])
                except (ServiceError, UserError) as error:
                    failures.append(error)

        for done, _ in enumerate(in_threads(fetch, distinct, self._settings.concurrency), 1):
            self._on_progress(f"Asking {self.name}", done, len(distinct))
        if failures:
            raise failures[0]
        return [answers[self._cache_name(question, sampling)] for question in questions]

    def _cache_name(self, question: Question, sampling: Sampling) -> str:
        settings = self._settings
        clip_digest = question.clip.digest if question.clip else None
        request = [settings.url, settings.model, settings.extra, question.text, clip_digest, vars(sampling)]
        key = hashlib.blake2b(json.dumps(request, sort_keys=True).encode(), digest_size=16).hexdigest()
        return f"{key[:2]}/{key}.json"

    def _request(self, question: Question, sampling: Sampling, quirks: frozenset[str]) -> dict[str, Any]:
        """Return the request's fields, in a form that avoids the server's known quirks."""
        content: Any = question.text
        if question.clip or "audio" in quirks:
            samples = read_clip(question.clip) if question.clip else np.zeros(SAMPLE_RATE // 2)
            sound = {"data": base64.b64encode(wav_bytes(samples)).decode(), "format": "wav"}
            content = [{"type": "input_audio", "input_audio": sound}, {"type": "text", "text": question.text}]
        request: dict[str, Any] = {"model": self._settings.model, "messages": [{"role": "user", "content": content}]}
        if "temperature" not in quirks:  # without one, vLLM applies the model's default
            request["temperature"] = sampling.temperature
        elif sampling.temperature not in (0, 1):
            raise UserError(
                f"{self.name} takes no temperature but its own, so it cannot be asked at {sampling.temperature:g}."
            )
        if "max_tokens" in quirks:
            return request | {"max_completion_tokens": sampling.max_tokens + REASONING_TOKENS}
        return request | {"max_tokens": sampling.max_tokens}

    def _learn_quirk(self, error: openai.APIError, quirks: frozenset[str]) -> bool:
        """Remember the quirk that an error shows, and return whether the request can be sent in another form."""
        quirk = "audio" if "modality contain audio" in error.message else error.param
        if getattr(error, "status_code", None) != 400 or quirk not in _QUIRKS or quirk in quirks:
            return False
        if quirk not in self._quirks and _QUIRKS[quirk]:
            logging.getLogger(__name__).warning(f"Note: {self.name} {_QUIRKS[quirk]}")
        self._quirks |= {quirk}
        return True

    def _ask(self, question: Question, sampling: Sampling) -> str:
        """Send one question, and return the answer.

        A request that the server rejects raises `UserError`, and any other failure raises `ServiceError`.
        """
        quirks = self._quirks
        try:
            request = self._request(question, sampling, quirks)
            reply = self._client.chat.completions.create(**request, extra_body=self._settings.extra)
        except openai.APIError as error:
            if self._learn_quirk(error, quirks):
                return self._ask(question, sampling)
            if error.code in ("content_filter", "content_policy_violation"):
                return ""
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            message = f"{self.name} at {self._settings.url}: {cause[:300]}"
            if getattr(error, "status_code", None) in (400, 401, 403, 404, 422):
                raise UserError(message) from None
            raise ServiceError(f"{message} Its answers so far are kept: the same command goes on.") from None
        if not hasattr(reply, "choices"):
            raise UserError(f"{self._settings.url} did not answer as a chat API does. Does it lack /v1?")
        return (reply.choices[0].message.content or "") if reply.choices else ""
