"""Record the learning curves that `sampler.py` replays: every answer of random settings, after every epoch.

    python -m benchmarks.curves MANIFEST FOLDER [--settings 100] [--dev-only] [--set KEY=VALUE]

The speech, the encoder and the training are real. To keep this to minutes, the language model is one narrow layer with
random weights, unless --set model.lm names another. An interrupted recording goes on. With --dev-only the test split is
never read, which suits curves on which constants are chosen.
"""

import argparse
import functools
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.config.loading import load_spec
from raysearch.config.settings import random_settings, references
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.folds import SCORED
from raysearch.launch.run_setup import prepared
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder

SPEC = Path(__file__).with_suffix(".yaml")
NARROW = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
}


def save_narrow_model(folder: Path) -> None:
    import torch
    import transformers

    from raysearch.model.sources.hub import model_folder

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(Spec().model.lm, weights=False))
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**NARROW, num_hidden_layers=1, vocab_size=len(tokenizer), initializer_range=0.1)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@functools.cache
def session_of(folder: Path, dev_only: bool) -> Any:
    import torch

    from raysearch.training.engine import TorchEngine
    from raysearch.training.session import Session

    torch.set_num_threads(1)
    run = RunFolder.open(folder)
    utterances = [replace(u, split=SCORED) if u.split == "test" and not dev_only else u for u in run.utterances]
    return run, Session(utterances, run.info.labels, TorchEngine)


def record(folder: Path, dev_only: bool, number: int, settings: Settings) -> None:
    from raysearch.training.fit import fit
    from raysearch.training.schedule import Schedule
    from raysearch.training.step import Diverged

    if (path := folder / f"curve-{number:03d}.json").exists():
        return
    run, session = session_of(folder, dev_only)
    session.prepare(spec := run.info.spec.with_settings(settings))
    epochs = []
    try:
        for made in fit(session, Schedule(spec, len(session.train.examples)), number, session.first_state(spec)):
            answers = {"dev": made.scores, "test": np.zeros((0, 1)) if dev_only else made.fold_scores}
            epochs.append(
                {"checkpoint": made.checkpoint.model_dump()} | {k: v.argmax(1).tolist() for k, v in answers.items()}
            )
    except Diverged:
        pass  # its curve ends there, as it would in a search
    path.write_text(json.dumps({"settings": settings, "epochs": epochs}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", type=int, default=100)
    parser.add_argument("--dev-only", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    folder, run = arguments.folder.resolve(), RunFolder(arguments.folder)
    if not run.exists():
        save_narrow_model(folder / "lm")
        spec = load_spec(SPEC, [f"data.manifest={arguments.manifest}", f"model.lm={folder / 'lm'}", *arguments.set])
        run.create(*prepared(spec, "search", ignore, ignore))
    every = [*references(run.info.spec).values(), *random_settings(run.info.spec, arguments.settings)]
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(functools.partial(record, folder, arguments.dev_only), range(len(every)), every))


if __name__ == "__main__":
    main()
