"""Runs that have real probes and no fine-tuned trial, made without Ray."""

from raysearch.launch.probe_stage import fit_probes_in_the_driver
from raysearch.launch.run_setup import started_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from tests.support.sessions import spec_with


def only_probes(settings, folder):
    """A search that was stopped before Ray started, and what it said. `settings` are overrides of cpu.yaml."""
    said = []
    with started_run(folder, spec_with(settings), "search") as run:
        if run.lacks_probes():
            fit_probes_in_the_driver(run, True, said.append, ignore)
    return RunFolder.open(folder), said
