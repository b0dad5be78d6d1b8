"""What a search learns from earlier runs. It is copied into the run folder, so they may move or go."""

from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.results.evidence import judged_front
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import EarlierTrial


def earlier_trials(spec: Spec) -> list[EarlierTrial]:
    found = []
    for location in spec.search.warm_start:
        run = RunFolder.open(location)
        front = judged_front(run, spec.search.gap)[0]
        if (erm := front.reference("erm")) is None or erm.gap is None:
            raise UserError(f"search.warm_start: {run.location} has no ERM checkpoint with a gap to count from.")
        found += [
            EarlierTrial(
                settings=run.spec_of(run.trial(number)).effective(),
                wf1_change=row.score - erm.score,
                gap_change=(row.gap or 0) - erm.gap,
                is_collapsed=front.is_collapsed(row),
            )
            for number, row in front.trial_points().items()
        ]
    return found
