"""Branches, and trials that start from the head, on a DeepSpeed worker. It runs as a rank."""

import torch.distributed as dist

from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.training.deepspeed_engine import DeepSpeedEngine
from raysearch.training.runner import TrialRunner
from raysearch.training.session import Session
from tests.support.sessions import spec_with


def train_branches(argument):
    """In a run folder for each of the settings, trials 2 and up."""
    for folder, settings in argument.items():
        if dist.get_rank() == 0:
            run = RunFolder(folder)
            run.create(*prepare_new_run(spec_with(settings), "search", print, ignore))
            for number, trial_settings in enumerate(run.plan.listed):
                run.add_trial(run.info.new_trial(number, trial_settings))
        dist.barrier()
        run = RunFolder.open(folder)
        session = Session(run.utterances, run.info.labels, DeepSpeedEngine)
        for trial in run.trials()[2:]:
            if "resumed" in folder.name:  # on a new engine, with a head that is fitted anew
                TrialRunner(session, run).train(trial.number, 0, lambda checkpoint: False)
                session.close()
                session = Session(run.utterances, run.info.labels, DeepSpeedEngine)
            assert TrialRunner(session, run).train(trial.number, 0, lambda checkpoint: True) is None
        session.close()
