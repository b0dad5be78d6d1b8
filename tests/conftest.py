import gc
import json
import os
from dataclasses import dataclass

import pytest

from raysearch.cli import main
from tests.support import tiny_models
from tests.support.corpus import ROOT, write_corpus
from tests.support.fake_runs import typical_run
from tests.support.messages import mentions

# Set before torch is imported. On models this small, a second thread only waits for the first.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # in case a library imports ONNX Runtime before raysearch does


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its fixtures, so they run in one process. So do all that start Ray, and they go first."""
    items.sort(key=lambda item: item.path.parent.name != "search")
    for item in items:
        if {"measured", "each_key_changed", "story"} & set(item.fixturenames):  # each takes minutes to set up
            item.add_marker(pytest.mark.thorough)
        item.add_marker(pytest.mark.xdist_group("ray" if item.path.parent.name == "search" else item.path.stem))


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would go through all that the imports made


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYSEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RAYSEARCH_DATA", str(tmp_path_factory.mktemp("data")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tiny_models.save_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def spec_path():
    return ROOT / "search_spaces" / "cpu.yaml"


@pytest.fixture(scope="session")
def tiny(models, manifest):
    """Overrides of cpu.yaml under which a trial takes a moment."""

    def settings(backbone="composed", **more):
        small = {"train.epochs": 3, "train.batch_size": 16, "train.learning_rate": 0.02, "model.lora.r": 5}
        named = {key.replace("__", "."): value for key, value in more.items()}
        tones = {"data.manifest": str(manifest), "data.speech_only": False}
        return tones | models[backbone] | small | named

    return settings


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def is_refusal_of(self, *things):
        """Return whether the command took its input for a mistake, and named each of these."""
        return self.code == 2 and mentions(self.err, *things)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. Any exception but an exit fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return Result(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def run(tmp_path):
    """A search's folder with known checkpoints, made without training."""
    return typical_run(tmp_path / "run")
