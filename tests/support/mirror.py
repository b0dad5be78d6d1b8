"""A mirror of the hub on loopback that has files and no listing, and a process that knows no other hub."""

import contextlib
import hashlib
import multiprocessing
import os
import re
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, match = self.server, re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)
        mirror.requests.append((self.command, self.path))
        if mirror.busy_answers:
            return self._send(mirror.busy_answers.pop())
        if not match:
            return self._send(404)
        name, revision, file = match.groups()
        if mirror.token and self.headers.get("Authorization") != f"Bearer {mirror.token}":
            return self._send(401, {"X-Error-Code": "GatedRepo"})
        commit = mirror.branches.get((name, revision), revision if mirror.takes_commits else None)
        if (content := mirror.commits.get((name, commit), {}).get(file)) is None:
            return self._send(404)
        tag = hashlib.new(mirror.tags, content).hexdigest()
        return self._send(200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'}, content)

    do_HEAD = do_GET

    def _send(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in dict(headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


def _settle(environment):
    for name in [name for name in os.environ if name.startswith("HF_")]:
        del os.environ[name]
    os.environ.update(environment)


class Mirror(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.home = home
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(home / "hf")}
        environment |= {"RAYSEARCH_CACHE": str(home / "cache"), "NO_PROXY": "127.0.0.1"}
        environment |= {"RAYSEARCH_DATA": str(home / "data")}
        # huggingface_hub reads its settings when it is imported.
        self._client = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle, (environment,))

    def reset(self):
        self.commits, self.branches, self.token, self.takes_commits, self.tags = {}, {}, None, True, "sha256"
        self.busy_answers = []  # the statuses that the next requests get
        self.another_node()

    def another_node(self):
        """Empties the client's caches."""
        shutil.rmtree(self.home, ignore_errors=True)
        self.requests = []

    def publish(self, name, folder, branch="main"):
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits[name, commit], self.branches[name, branch] = files, commit
        return commit

    def sent(self):
        return {path.rpartition("/")[2] for method, path in self.requests if method == "GET" and "/resolve/" in path}

    def call(self, function, *arguments, **options):
        """In the client's process."""
        return self._client.submit(function, *arguments, **options).result()

    def close(self):
        self._client.shutdown()
        self.shutdown()
        self.server_close()


def with_other_weights(source, target):
    """A copy of a model's folder, with the same shapes."""
    import safetensors.torch

    weights = safetensors.torch.load_file(Path(source) / "model.safetensors")
    if Path(source) != Path(target):
        shutil.copytree(source, target)
    content = safetensors.torch.save({name: -value for name, value in weights.items()}, {"format": "pt"})
    (Path(target) / "model.safetensors").write_bytes(content)
    return target


def prompt_of(model, labels):
    from raysearch.model.backbones import backbone_for
    from raysearch.model.prompts import prompt_for, task_for

    backbone = backbone_for(model, labels)
    task = task_for(backbone, labels)
    return task, prompt_for(backbone, task, ""), backbone.feature_extractor.feature_size


def fetch_as_another_program(name, *files):
    from huggingface_hub import hf_hub_download

    for file in files:
        hf_hub_download(name, file)


def pin_from(folder, overrides, labels):
    """As a search that is started in that folder does."""
    from raysearch.config.loading import load_spec
    from raysearch.model.sources.staging import pin_models

    with contextlib.chdir(folder):
        pin_models(load_spec({}, overrides), labels, searched=True)


def load_tokenizer(name):
    import transformers

    from raysearch.model.loading import load_part
    from raysearch.model.sources.hub import source_of

    return len(load_part(transformers.AutoTokenizer, source_of(name)))


def use_configuration(name):
    from raysearch.model.sources.hub import source_of

    return source_of(name).folder
