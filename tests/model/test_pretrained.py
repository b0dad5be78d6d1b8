"""The default model, with its real weights."""

import socket

from raysearch import workflows


def test_the_default_model_learns_and_needs_no_network_once_it_is_cached(spec_path, manifest, tmp_path, monkeypatch):
    settings = {"data.manifest": manifest, "train.epochs": 4, "train.batch_size": 16, "objective.lambda_max": 0}
    settings["data.speech_only"] = False
    workflows.train(spec_path, tmp_path / "first", settings | {"train.epochs": 1})
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "send", refuse)
    rows = workflows.train(spec_path, tmp_path / "run", settings)["evaluations"]
    assert max(row["wf1"] for row in rows) > 50  # guessing scores 25
    workflows.load(tmp_path / "run", checkpoint="t000-e01")  # with the encoder, for which the cache stood in
    assert attempts == []
