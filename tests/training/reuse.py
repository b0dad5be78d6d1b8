"""Trials on a DeepSpeed worker that has run others, and on a new one. It runs as a rank."""

import hashlib
import json
from pathlib import Path

import safetensors.torch

from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.training.deepspeed_engine import DeepSpeedEngine
from raysearch.training.fit import fit
from raysearch.training.schedule import Schedule
from raysearch.training.session import Session
from tests.support.sessions import spec_with


def digest(weights):
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()


def used_and_new(argument):
    settings, pairs, folder = argument
    spec, run = spec_with(settings), RunFolder(folder / "run")
    run.create(*prepare_new_run(spec, "search", print, ignore))
    few = [utterance for utterance in run.utterances if int(Path(utterance.audio).stem) < 14]

    def outcome(session, changes):
        changed_spec = spec.with_settings(changes)
        session.prepare(changed_spec)
        found = fit(session, Schedule(changed_spec, len(session.train.examples)), 0, session.first_state(changed_spec))
        return [
            (c.step, c.stretch, digest(state.as_evaluated().weights), c.lambda_, c.train_loss, c.dev_loss)
            for c, state in ((snapshot.checkpoint, snapshot.state) for snapshot in found)
        ]

    worker, results, done = Session(few, run.info.labels, DeepSpeedEngine), {}, {}
    for key, (before, after) in pairs.items():
        # The worker runs `before` every time, so it has always just been used under another value of the key.
        first = outcome(worker, before)
        assert done.setdefault(json.dumps(before), first) == first, key
        new = Session(few, run.info.labels, DeepSpeedEngine)
        results[key] = (first, outcome(worker, after), outcome(new, after))
        new.close()
    return results
