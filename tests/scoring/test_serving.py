"""From an export to an answered request: by the Ray Serve example, and as far as it can be checked, by vLLM."""

import ipaddress
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
import safetensors.numpy

from raysearch import workflows
from raysearch.features.samples import wav_bytes
from tests.support.cluster import MARK, free_port, marked_environment, marked_processes, wait_until
from tests.support.corpus import ROOT
from tests.support.sounds import RATE, joined, other_sounds, speech, write_spoken_corpus

EXAMPLE = ROOT / "examples/serve.py"
# By the source of vLLM 0.36.0: the architecture in its registry, and the beginnings of the keys that its loader takes.
READ_BY_VLLM = {
    "qwen2-audio": (
        "Qwen2AudioForConditionalGeneration",
        r"audio_tower\.|multi_modal_projector\.linear\.|language_model\.(lm_head|model\.(embed_tokens|layers|norm))\.",
    ),
    "qwen2.5-omni": (
        "Qwen2_5OmniThinkerForConditionalGeneration",
        r"thinker\.(audio_tower|visual|lm_head|model\.(embed_tokens|layers|norm))\.",
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["qwen2-audio", "qwen2.5-omni", "voxtral"])
def test_vllm_reads_a_merged_qwen_and_refuses_every_adapter(tiny, spec_path, tmp_path, name):
    workflows.train(spec_path, tmp_path / "run", tiny(name, train__epochs=1))
    workflows.export(tmp_path / "run", model := tmp_path / "model", checkpoint="t000-e01", merge=True)
    kept = json.loads((model / "adapter/adapter_config.json").read_text())["modules_to_save"]
    assert set(kept) - {"classifier", "score"}  # the only two that it allows
    if name in READ_BY_VLLM:
        architecture, pattern = READ_BY_VLLM[name]
        assert json.loads((model / "config.json").read_text())["architectures"] == [architecture]
        keys = safetensors.numpy.load_file(model / "model.safetensors")
        assert len(keys) > 40 and [key for key in keys if not re.match(pattern, key)] == []


def listening_sockets(mark):
    sockets = [socket for process in marked_processes(mark) for socket in process.net_connections("tcp")]
    return [tuple(socket.laddr) for socket in sockets if socket.status == psutil.CONN_LISTEN]


def is_loopback(host):
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


@pytest.mark.thorough
@pytest.mark.xdist_group("ray")
def test_the_guides_server_gives_predicts_answers_in_batches_and_turns_bad_input_away(tiny, spec_path, tmp_path):
    manifest = str(write_spoken_corpus(tmp_path / "corpus"))
    workflows.train(spec_path, tmp_path / "run", tiny(data__manifest=manifest, train__epochs=1, data__speech_only=True))
    workflows.export(tmp_path / "run", tmp_path / "model", checkpoint="t000-e01")
    files = [wav_bytes(speech(number)) for number in range(7)] + [wav_bytes(joined([speech()] * 3, [0] * 160_000)[0])]
    expected, port, log = workflows.predict(tmp_path / "model", files), free_port(), tmp_path / "log"
    (tmp_path / "clip.opus").write_bytes(files[0])
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    guide = (ROOT / "docs/guide/use.md").read_text().replace(":8000", f":{port}")
    start, ask = (shlex.split(re.search(rf"^{word} .*", guide, re.M)[0], comments=True) for word in ("python", "curl"))

    def post(content=None, **options):
        return httpx.post(f"http://127.0.0.1:{port}/", content=content, timeout=300, trust_env=False, **options)

    with marked_environment(no_proxy="127.0.0.1") as environment, log.open("w") as output:
        command = [sys.executable, *start[1:-1], str(port)]  # without the shell's &
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output)
        wait_until(lambda: "is ready at" in log.read_text(), server)
        sockets = listening_sockets(environment[MARK])
        assert ("127.0.0.1", port) in sockets and len(sockets) > 5
        assert [(host, number) for host, number in sockets if not is_loopback(host)] == []
        assert json.loads(subprocess.check_output(ask, cwd=tmp_path, env=environment))["label"] == expected[0]["label"]
        bad = [b"", b"no audio", wav_bytes(other_sounds(0, 2)["white noise"]), wav_bytes(np.zeros(601 * RATE))]
        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(post, files + bad))
        for answer, row in zip(answers, expected, strict=False):
            found = answer.json()
            assert (answer.status_code, found["label"], found["problem"]) == (200, row["label"], None)
            assert found["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)
            assert [segment["end"] for segment in found["segments"]] == [segment["end"] for segment in row["segments"]]
        assert max(int(answer.headers["batch-size"]) for answer in answers) > 1
        refused = [*answers[len(files) :], post(bytes(21 * 2**20)), post(files={"audio": files[0]})]
        assert [(reply.status_code, reply.json()["problem"].partition(" (")[0]) for reply in refused] == [
            (422, "empty"),
            (422, "corrupt"),
            (422, "no speech"),
            (413, "too long"),
            (413, "too large"),
            (415, "send the file itself as the body, not a form"),
        ]
        assert post(files[0]).status_code == 200
        server.terminate()
        server.wait(120)
        assert marked_processes(environment[MARK]) == []
