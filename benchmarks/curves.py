"""Record the learning curves that `sampler.py` replays: every answer of random settings, after every epoch.

    python -m benchmarks.curves SPEC MANIFEST FOLDER [--settings 60] [--set KEY=VALUE]

The space is the spec's. The speech, the encoder and the training are real. To keep this to minutes, a stand-in takes
the place of the spec's model: whisper-tiny, and a language model of one narrow layer with random weights. An
interrupted recording goes on. The test split is never scored, since defaults are decided on these curves.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides, load_spec, override
from raysearch.config.settings import random_settings, references
from raysearch.config.spec import Spec
from raysearch.corpus.folds import SCORED
from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import TrialEnd

NARROW = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
STAND_IN: dict[str, Any] = {
    "model.backbone": "composed",
    "model.name": None,
    "model.encoder": "openai/whisper-tiny",
    "model.encoder_layers": "all",
    "model.modality": "unimodal",
    "model.lm_layers": 1,
    "model.answer_loss": "labels",
    "model.dtype": "float32",
    "model.gradient_checkpointing": False,
    "resources.micro_batch_size": None,
}
# In place of a published speech-LLM's training. Like one, the stand-in then does not start from the linear head.
SHORT = {"train.epochs": 6, "train.learning_rate": 3e-3, "model.linear_head": "reference"}


def save_narrow_model(folder: Path) -> None:
    import torch
    import transformers

    from raysearch.model.loading import load_part
    from raysearch.model.sources.hub import source_of

    tokenizer = load_part(transformers.AutoTokenizer, source_of(Spec().model.lm))
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**NARROW, num_hidden_layers=1, vocab_size=len(tokenizer), initializer_range=0.1)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def small_spec(name: str, changes: Mapping[str, Any]) -> Spec:
    return load_spec(name, STAND_IN | (SHORT if load_spec(name).model.name else {}) | dict(changes))


def record(name: str, manifest: str, folder: Path, count: int, dev_only: bool, overrides: Overrides = ()) -> None:
    """A run folder with ERM, the paper's settings and `count` random ones. Its test split is scored as a fold is."""
    import torch

    from raysearch.training.engine import TorchEngine
    from raysearch.training.runner import TrialRunner
    from raysearch.training.session import Session

    torch.set_num_threads(1)
    if not (run := RunFolder(folder)).exists():
        save_narrow_model(folder / "lm")
        spec = override(small_spec(name, {"data.manifest": manifest, "model.lm": folder / "lm"}), overrides)
        run.create(*prepare_new_run(spec, "search", ignore, ignore))
    run.utterances = [replace(u, split=SCORED) if u.split == "test" and not dev_only else u for u in run.utterances]
    runner, spec = TrialRunner(Session(run.utterances, run.info.labels, TorchEngine), run), run.info.spec
    for number, settings in enumerate([*references(spec).values(), *random_settings(spec, count)]):
        if number not in run.trial_ends():
            run.add_trial(run.info.new_trial(number, settings))
            diverged = runner.train(number, 0, lambda checkpoint: True)
            run.end_trial(number, diverged or TrialEnd(reason="epochs"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spec")
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", type=int, default=60)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    record(given.spec, given.manifest, given.folder.resolve(), given.settings, True, given.set)


if __name__ == "__main__":
    main()
