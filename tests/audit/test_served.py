"""The client, against a stand-in that misbehaves on demand, and against a real server."""

import base64
import contextlib
import http.server
import io
import json
import socket
import subprocess
import sys
import threading
import time
import wave

import numpy as np
import pyarrow.parquet as pq
import pytest

from raysearch import workflows
from raysearch.audit.served import ServedSubject
from raysearch.audit.settings import Served, load_subjects
from raysearch.audit.subject import Question, Sampling
from raysearch.errors import ServiceError, UserError
from raysearch.model.loading import load_part
from raysearch.model.sources.hub import source_of
from tests.support.cluster import free_port, wait_until
from tests.support.corpus import ROOT, SHARED, needs_shared, read_csv, tone, write_wav
from tests.support.tiny_models import WORDS

KEY = "not-a-real-key-123"


def says(text, **more):
    return (
        200,
        {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text} | more}]},
        {},
    )


def refusal(request):
    """What OpenAI answers, for the models that have its names."""
    model, faults = request["model"], []
    if model.endswith("audio-preview"):
        return 404, {"error": {"code": "model_not_found", "message": f"The model `{model}` does not exist."}}, {}
    if model.startswith("gpt-audio") and isinstance(request["messages"][0]["content"], str):
        faults.append(("model", "This model requires that either input content or output modality contain audio."))
    if model.startswith("gpt-5"):
        faults += [(name, f"'{name}' is not supported.") for name in ("max_tokens", "temperature") if name in request]
    return faults and (400, {"error": {"param": faults[0][0], "message": faults[0][1]}}, {})


def hears_the_tone(request):
    sound = request["messages"][0]["content"][0]["input_audio"]
    with wave.open(io.BytesIO(base64.b64decode(sound["data"]))) as file:
        assert (sound["format"], file.getframerate()) == ("wav", 16000)
        samples = np.frombuffer(file.readframes(10**6), "<i2")
    hertz = np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)
    return says(f"It sounds like {WORDS[int(np.clip(round(np.log2(hertz / 300)), 0, 3))]}.")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RAYSEARCH_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.seen.append(request | {"at": time.monotonic(), "key": self.headers["Authorization"]})
            status, body, headers = refusal(request) or self.server.reply(request)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for name, value in (headers | {"Content-Type": "application/json"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as started:
        started.seen, started.url, started.reply = [], f"http://127.0.0.1:{started.server_port}/v1", hears_the_tone
        started.subject = lambda **more: ServedSubject("stand-in", Served(url=started.url, **{"model": "m"} | more))
        threading.Thread(target=started.serve_forever, args=(0.02,), daemon=True).start()
        yield started
        started.shutdown()


def test_retry_after_is_waited_out_and_a_time_out_is_tried_again(server):
    replies = [lambda: (429, {}, {"Retry-After": "1.5"}), lambda: time.sleep(3) or says("late"), lambda: says("joy")]
    server.reply = lambda request: replies.pop(0)()
    assert server.subject(timeout=1).answer([Question("?")]) == ["joy"]
    assert server.seen[1]["at"] - server.seen[0]["at"] >= 1.5
    assert {(request["temperature"], request["key"]) for request in server.seen} == {(0, f"Bearer {KEY}")}


def test_empty_and_refused_answers_are_unparsed(server):
    replies = {
        "a": says(""),
        "b": says(None, refusal="No."),
        "c": (200, {"choices": []}, {}),
        "d": (400, {"error": {"code": "content_filter"}}, {}),
    }
    server.reply = lambda request: replies[request["messages"][0]["content"]]
    assert server.subject().answer([Question(text) for text in replies]) == [""] * 4


@pytest.mark.parametrize(("name", "refused"), [("gpt-audio-mini", 1), ("gpt-5-mini", 2)])
def test_what_openais_models_refuse_is_learnt_once_and_said(server, caplog, name, refused):
    server.reply = lambda request: says("joy")
    subject = server.subject(model=name, concurrency=1)
    assert subject.answer([Question(text) for text in "abc"]) == ["joy"] * 3
    assert len(server.seen) == 3 + refused and caplog.text.count("Note: stand-in") == 1
    shipped = load_subjects(ROOT / "search_spaces/baselines.yaml")["gpt-audio-mini"].served.model
    assert server.subject(model=shipped).answer([Question("a")]) == ["joy"]


def test_concurrency_is_bounded_and_used(server):
    together, inside, most = threading.Barrier(3, timeout=20), [], []

    def reply(request):
        inside.append(1)
        most.append(len(inside))
        together.wait()
        inside.pop()
        return says("joy")

    server.reply = reply
    server.subject(concurrency=3).answer([Question(str(n)) for n in range(12)])
    assert max(most) == 3


def test_a_run_that_failed_asks_only_for_the_rest_and_repeats_are_asked_anew(server):
    questions = [Question(str(n)) for n in range(8)]
    server.reply = lambda request: says("first") if len(server.seen) <= 5 else (503, {}, {})
    with pytest.raises(ServiceError, match="answers so far are kept"):
        server.subject(concurrency=1, retries=0).answer(questions)
    server.reply = lambda request: says("second")
    assert server.subject().answer(questions) == ["first"] * 5 + ["second"] * 3
    assert server.subject().answer(questions[:1], Sampling(draw=1)) == ["second"]


def test_the_key_comes_from_the_environment_and_reaches_no_message(server, monkeypatch):
    server.reply = lambda request: (401, {"error": {"message": f"Bad key {KEY}"}}, {})
    with pytest.raises(UserError, match=r"Bad key \[key\]"):
        server.subject().answer([Question("?")])
    with pytest.raises(UserError, match="NO_SUCH_KEY"):
        server.subject(key_variable="NO_SUCH_KEY")
    monkeypatch.delenv("RAYSEARCH_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.reply = lambda request: says("joy")
    server.subject().answer([Question("?")])
    assert KEY not in server.seen[-1]["key"]


@pytest.mark.thorough
def test_baselines_and_audits_join_the_report(server, cli, tiny, models, spec_path, tmp_path):
    run = tmp_path / "run"
    workflows.train(spec_path, run, tiny())
    subjects = {
        "<b>served": {"served": {"url": server.url, "model": "m", "extra": {"modalities": ["text"]}}},
        "bare": {"speech": {"backbone": "qwen2-audio", "name": models["qwen2-audio"]["model.name"]}},
        "keyless": {"served": {"url": server.url, "model": "m", "key_variable": "NO_SUCH_KEY"}},
    }
    (tmp_path / "subjects.yaml").write_text(json.dumps({"subjects": subjects}))
    result = cli("evaluate", tmp_path / "subjects.yaml", "--run", run, "--json").json
    assert [(row["subject"], row["transcripts"]) for row in result["baselines"]] == [
        (n, t) for n in ("<b>served", "bare") for t in (False, True)
    ]
    assert (result["baselines"][0]["wf1"] > 85, list(result["failed"])) == (True, ["keyless"])
    assert (
        sum("Transcript:" in request["messages"][0]["content"][1]["text"] for request in server.seen)
        == 101
        == len(server.seen) / 2
    )
    assert server.seen[0]["modalities"] == ["text"]
    assert result["failed"]["keyless"] in cli("evaluate", tmp_path / "subjects.yaml", "--run", run).out
    assert "Statistical parity" in cli("audit", "groups", f"{server.url}#m", tiny()["data.manifest"], "--run", run).out
    workflows.report(run)
    page = (run / "report.html").read_text()
    assert all(words in page for words in ("&lt;b&gt;served, with transcripts", 'id="baselines"', "Audit: many groups"))
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_shipped_file_names_the_papers_five_baselines():
    assert [name.partition("-")[0] for name in load_subjects(ROOT / "search_spaces/baselines.yaml")] == [
        "Qwen2",
        "Voxtral",
        "gpt",
        "Kimi",
        "Ultravox",
    ]


@needs_shared
def test_groups_on_crema_ds_real_demographics_equal_a_direct_calculation(server, tmp_path):
    source, random = SHARED / "as-published/cremad/VideoDemographics.csv", np.random.default_rng(0)
    actors = {row["ActorID"]: row for row in read_csv(source)}
    for actor in actors:
        for index, code in enumerate(("ANG", "HAP", "NEU", "SAD")):
            write_wav(tmp_path / f"in/{actor}_DFA_{code}_XX.wav", tone(300 * 2 ** (index + random.normal(0, 0.4)), 0.1))
    (tmp_path / "in" / source.name).symlink_to(source)
    workflows.import_corpus("crema-d", tmp_path / "in", tmp_path / "m.csv")
    result = workflows.audit_groups(
        f"{server.url}#m", tmp_path / "m.csv", attributes=["age", "ethnicity"], split="all", out=tmp_path / "out"
    )
    rows = pq.read_table(f"{result['folder']}/answers.parquet").to_pylist()
    label, guess = (np.array([row[key] for row in rows]) for key in ("label", "prediction"))
    ages, ethnicity = (np.array([actors[row["speaker"][-4:]][key] for row in rows]) for key in ("Age", "Ethnicity"))
    quartile = (ages.astype(int)[:, None] > np.percentile(ages.astype(int), [25, 50, 75])).sum(axis=1)

    def spread(values):
        return 100 * np.mean([abs(a - b) for index, a in enumerate(values) for b in values[:index]])

    expected = []
    for group in (quartile, ethnicity):
        members = [group == value for value in set(group)]
        recalls = np.array(
            [[np.mean(guess[in_group & (label == word)] == word) for in_group in members] for word in WORDS]
        )
        parity = np.mean([spread([np.mean(guess[in_group] == word) for in_group in members]) for word in WORDS])
        expected += [parity, np.mean([spread(row) for row in recalls]), spread(recalls.sum(axis=0))]
    assert (len(rows), [row["value"] for row in result["tables"]["parity"]]) == (364, pytest.approx(expected))


@pytest.mark.thorough
def test_a_real_server_answers_as_the_same_model_does_here(tmp_path, monkeypatch):
    import transformers

    from raysearch.audit.local import TextSubject

    source = source_of("HuggingFaceTB/SmolLM2-135M-Instruct")
    load_part(transformers.AutoTokenizer, source)
    source.weights()
    model, port = str(source.folder), free_port()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        model,
        "--host=127.0.0.1",
        f"--port={port}",
        "--device=cpu",
        "--dtype=float32",
    ]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            questions = [
                Question("What is the capital of France?"),
                Question("Name one colour of the rainbow, in a word or two."),
            ]
            here = TextSubject("here", model, lambda *_: None).answer(questions)
            wait_until(listens, process)
            served = ServedSubject(
                "served", Served(url=f"http://127.0.0.1:{port}/v1", model=model, hears=False, concurrency=1)
            )
            assert [answer.strip() for answer in served.answer(questions)] == here
            assert "Paris" in here[0]
        finally:
            process.kill()
