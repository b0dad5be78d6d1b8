"""A run folder: everything that a search or a single trial has found, and all that it needs to go on."""

import contextlib
import functools
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa

from raysearch import user_code
from raysearch.atomic_files import file_name
from raysearch.config.named_code import needing_trust
from raysearch.config.plan import Plan
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.answers import answers_table, predicted_labels
from raysearch.corpus.check import CheckedCorpus, DataSummary
from raysearch.corpus.kept_tables import keep_tables
from raysearch.corpus.label_skew import has_even_shares
from raysearch.corpus.tables.writing import arrow_column
from raysearch.corpus.utterances import Utterance, dev_utterances, from_arrow, to_arrow
from raysearch.errors import UserError, some
from raysearch.runs import upgrade, upgrade_heads
from raysearch.runs.audits import AuditFolder
from raysearch.runs.cached_audio import restored_audio_paths
from raysearch.runs.checkpoints import CheckpointFolder
from raysearch.runs.columns import without_unused_columns
from raysearch.runs.conditions import ConditionTable
from raysearch.runs.derived import DerivedFiles
from raysearch.runs.held_out import HeldOut
from raysearch.runs.modalities import Modalities
from raysearch.runs.moved_audio import audio_paths_under
from raysearch.runs.pins import pinned
from raysearch.runs.records import (
    FIRST_PROBE,
    Checkpoint,
    Choice,
    Clock,
    NormalEnd,
    RunInfo,
    Trial,
    TrialEnd,
    checkpoint_name,
    names_a_probe,
    read_record,
)
from raysearch.runs.store import Store
from raysearch.text import csv_text

# Marks a folder in which a run is being created. It is written before any file whose name could also be a user's own,
# and deleted once run.json is there.
_CREATION_MARK = ".raysearch"
_WRITTEN_DURING_CREATION = {"utterances.parquet", "data.json", "left_out.csv"}
_ALLOWED_IN_UNUSED_FOLDER = {"lease.json", "logs", "preflight", "Thumbs.db", "desktop.ini"}


class RunFolder(CheckpointFolder):
    """Reads and writes one run: its spec, data, trials, checkpoints, selection and uses of the test split."""

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.derived = DerivedFiles(self.store)
        self._trials: dict[int, Trial] = {}  # a trial's settings never change, nor does any end but a failure
        self._ends: dict[int, TrialEnd] = {}
        self._effective: dict[int, Settings] = {}

    @classmethod
    def open(cls, location: str | Path, trust_code: bool = False) -> "RunFolder":
        """Open an existing run. The user's code that its spec names may be imported only with `trust_code`."""
        run = cls(location)
        if not run.exists():
            raise UserError(f"{run.location} is not a run folder: it has no run.json.")
        if trust_code:
            run.info.spec.trust_code()
        return run

    @classmethod
    def open_to_work(cls, location: str | Path, trust_code: bool, root: str | Path | None = None) -> "RunFolder":
        """Open a run for a command that trains or scores by the stored spec.

        A run that needs untrusted code is refused here, before the command has done anything. `root` is where the
        audio is now, if it has moved.
        """
        run = cls.open(location, trust_code)
        choice = run.selection()  # whose rule has the measure that `select --gap` was given
        measure = str(choice.rule.get("measure")) if choice and choice.rule else ""
        if trust_code and user_code.is_import_path(measure):
            user_code.trust(measure)
        names = [] if trust_code else needing_trust(run.info.spec, measure)
        if names:
            raise UserError(
                f"{run.location} needs {some(names)}, which can do anything that you can. "
                "If the run is yours, or you trust whoever made it, add --trust-code."
            )
        with contextlib.suppress(OSError):  # a stored run may have no lasting copies yet
            keep_tables(run.info.spec.data.manifest)
        if root:
            run.restore_audio(root)
            run.find_audio(root)
        return run

    # The run

    def exists(self) -> bool:
        return self.store.exists("run.json")

    def require_unused(self) -> None:
        """Raise UserError if the folder holds anything but what an interrupted start of a run may have left."""
        names = self.store.names()
        ours = set(_ALLOWED_IN_UNUSED_FOLDER)
        if _CREATION_MARK in names:
            ours |= _WRITTEN_DURING_CREATION
        foreign = [name for name in names if name not in ours and not name.startswith(".")]
        if foreign:
            raise UserError(f"{self.location} is not a run folder, and holds {foreign[0]}. Choose another --out.")

    def create(self, info: RunInfo, corpus: CheckedCorpus) -> None:
        """Create the run on a checked corpus. `run.json` is written last: without it, the run does not exist."""
        keep_tables(info.spec.data.manifest)
        self.store.write(_CREATION_MARK, b"")
        self.store.write_table(
            "utterances.parquet", to_arrow(without_unused_columns(corpus.utterances, info.spec.data))
        )
        self.store.write_json("data.json", corpus.summary().as_json())
        header = ("id", "audio", "split", "language", "gender")
        rows = [
            [*map(clip.utterance.value, header), clip.fault, clip.detail, clip.utterance.key(corpus.data.group)]
            for clip in corpus.left_out
        ]
        self.store.write("left_out.csv", csv_text([[*header, "fault", "detail", "group"], *rows]).encode())
        self.write_info(info)

    def create_like(self, source: "RunFolder", info: RunInfo, utterances: list[Utterance] | None = None) -> None:
        """Create the run on the data of another run, or on these of its utterances."""
        self.store.write(_CREATION_MARK, b"")
        self.store.write_table(
            "utterances.parquet", to_arrow(without_unused_columns(utterances or source.utterances, info.spec.data))
        )
        for name in ("data.json", "left_out.csv"):
            self.store.write(name, source.store.read(name))
        source.test.pass_uses_to(self.store)
        self.write_info(info)

    def write_info(self, info: RunInfo) -> None:
        """Write `run.json`. The spec's callbacks are left out: they are code, and their arguments may be secrets."""
        self.store.write_json("run.json", upgrade.without_callbacks(info.model_dump()))
        self.store.delete(_CREATION_MARK)
        self.__dict__["info"] = info
        for derived in ("_plan_alone", "_plan_after_probes", "_probe_plan_alone", "_probe_plan_with_words"):
            self.__dict__.pop(derived, None)

    @functools.cached_property
    def info(self) -> RunInfo:
        info = read_record(self.store, RunInfo, "run.json")
        if info is None:
            raise UserError(f"{self.location} has no run.json here. Every node must be able to reach it.")
        return info

    @functools.cached_property
    def utterances(self) -> list[Utterance]:
        try:
            stored = from_arrow(self.store.read_table("utterances.parquet"))
            digests = [utterance.digest for utterance in stored]
            digests += [window.digest for utterance in stored for window in utterance.windows or ()]
            if any(re.search(r"[./]", digest) for digest in digests):  # each names a file in the cache
                raise ValueError("a clip's digest is no digest")
        except (KeyError, TypeError, ValueError) as error:
            raise self.store.damaged("utterances.parquet", error) from None
        return upgrade.utterances(stored, self.info.reader)

    @property
    def plan(self) -> Plan:
        """The plan of the fine-tuned trials. It gains the best probes' settings once those are known."""
        is_known = self.probe_plan.is_searched and self.probes.second_stage()
        return self._plan_after_probes if is_known else self._plan_alone

    @functools.cached_property
    def _plan_alone(self) -> Plan:
        spec = self.info.spec
        kind = self.info.kind
        return Plan(spec, kind, kind == "search" and has_even_shares(self.utterances, spec.data))

    @functools.cached_property
    def _plan_after_probes(self) -> Plan:
        second_stage = self.probes.second_stage()
        return replace(self._plan_alone, from_probes=second_stage.settings if second_stage else ())

    def move_audio(self, places: Mapping[str, str]) -> None:
        """Store new audio paths, given by utterance id. A clip's digest still has to match when it is read."""
        if not places:
            return
        for utterance in self.utterances:
            utterance.audio = places.get(utterance.id, utterance.audio)
        self.store.write_table("utterances.parquet", to_arrow(self.utterances))

    def restore_audio(self, root: str | Path | None = None) -> None:
        """Make again what a deleted cache held of the run's audio. Call it before that audio is read."""
        places = restored_audio_paths(self.utterances, self.info.spec.data, root)
        with contextlib.suppress(OSError):  # in a read-only run, only this process learns of them
            self.move_audio(places)

    def find_audio(self, root: str | Path) -> None:
        self.move_audio(audio_paths_under(self.utterances, root))

    @property
    def has_folds(self) -> bool:
        return any(utterance.fold for utterance in self.utterances)

    def data_summary(self) -> DataSummary:
        summary = read_record(self.store, DataSummary, "data.json")
        if summary is None:
            raise self.store.damaged("data.json")
        return summary

    # Probes

    @property
    def modalities(self) -> Modalities | None:
        """Which modality the probes use. It is None if the search offers no words, or has not decided yet."""
        return self.probes.modalities() if self.info.spec.offers_words else None

    @property
    def _modality_settings(self) -> Settings:
        return self.modalities.settings if self.modalities else {}

    @property
    def probe_plan(self) -> ProbePlan:
        return self._probe_plan_with_words if self._modality_settings else self._probe_plan_alone

    @functools.cached_property
    def _probe_plan_alone(self) -> ProbePlan:
        return ProbePlan(self.info.spec, self.info.kind)

    @functools.cached_property
    def _probe_plan_with_words(self) -> ProbePlan:
        return replace(self._probe_plan_alone, modality=self._modality_settings)

    @property
    def probe_spec(self) -> Spec:
        """The spec that all of the run's probes share, pinned to the run's own model weights."""
        return pinned(self.info.spec.as_probe().with_settings(self._modality_settings), self.info.models)

    def lacks_probes(self) -> bool:
        """Return whether probes remain to be fitted, as they also do after `probes.trials` has been raised."""
        if not self.probe_plan.listed:
            return False
        fitted = len(self.probes.records())
        second_stage = self.probes.second_stage()
        if second_stage is None:
            return True
        return self.probe_plan.is_searched and not second_stage.is_exhausted and fitted < self.probe_plan.budget

    @property
    def tuning(self) -> Settings:
        """The settings of the frozen probe that the fine-tuned trials start from. Empty if they start from none."""
        second_stage = self.probes.second_stage() if self.info.spec.model.starts_from_head else None
        return second_stage.tuning if second_stage else {}

    def probes_have_train_predictions(self) -> bool:
        """Return whether the probes have predictions out of fold for training utterances, besides those for dev."""
        if self.has_folds:
            return False
        probes = self.probes.checkpoints()
        if not probes:
            return False
        return probes[0].stored_name is None or upgrade_heads.has_answers_to_train(self.store)

    def predictions_out_of_fold(self, probe: str) -> pa.Table:
        """Return the probe's predictions for the `cross_validated` utterances."""
        scores = self.probes.scores(probe, len(self.info.labels))
        if scores is None:
            return upgrade_heads.answers_out_of_fold(self.store, probe)
        return pa.table({"prediction": predicted_labels(self.info.labels, scores)})

    def dev_predictions(self, checkpoint: str, columns: list[str] | None = None) -> pa.Table:
        """Return the checkpoint's predictions on dev. A probe's come from the fit that left those utterances out."""
        scores = self.probes.scores(checkpoint, len(self.info.labels)) if names_a_probe(checkpoint) else None
        if scores is None:
            return super().dev_predictions(checkpoint, columns)
        dev = dev_utterances(self.utterances)
        if columns == ["prediction"]:
            return pa.table({"prediction": predicted_labels(self.info.labels, scores[: len(dev)])})
        table = answers_table(dev, self.info.labels, scores[: len(dev)])
        return table.select(columns or table.column_names)

    # Trials

    def add_trial(self, trial: Trial) -> None:
        self.store.write_json(f"trials/t{trial.number:03d}.json", trial.model_dump())
        self._trials[trial.number] = trial

    def trial(self, number: int) -> Trial:
        probe = self.probes.record(number) if number >= FIRST_PROBE else None
        if probe:
            return probe.trial
        trial = self._trials.get(number) or read_record(self.store, Trial, f"trials/t{number:03d}.json")
        is_past = number < max(self._trial_numbers(".json"), default=0)
        if trial is None and (is_past or self.checkpoints_of(number)):
            raise self.store.damaged(f"trials/t{number:03d}.json")
        if trial is None:
            raise UserError(f"{self.location} has no trial {number}; it has {len(self.trials())}, counted from 0.")
        return self._trials.setdefault(number, trial)

    def _trial_numbers(self, suffix: str) -> list[int]:
        stems = (name.removeprefix("t").removesuffix(suffix) for name in self.store.names("trials"))
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def trials(self) -> list[Trial]:
        return [self.trial(number) for number in self._trial_numbers(".json")]

    def spec_of(self, trial: Trial) -> Spec:
        if trial.number >= FIRST_PROBE:
            return self.probe_spec.with_settings(trial.settings)
        spec = self.info.spec.with_settings(self.tuning | trial.settings)
        spec = spec.model_copy(update={"resources": trial.resources})
        return pinned(spec, self.info.models)

    def end_trial(self, number: int, end: TrialEnd) -> None:
        self.store.write_json(f"trials/t{number:03d}.end.json", end.model_dump())
        if end.reason != "failed":  # a failed trial is tried again when the run resumes
            self._drop_state_of(number, len(self.checkpoints_of(number)))

    def unfinished_trials(self) -> list[Trial]:
        """Return the trials that a resumed run continues. Failed ones are reopened, since the cause may be gone."""
        ends = self.trial_ends()
        unfinished = []
        for trial in self.trials():
            end = ends.get(trial.number)
            if end and end.reason != "failed":
                continue
            checkpoints = self.checkpoints_of(trial.number)
            stop = checkpoints[-1].stop if checkpoints else None
            if stop:  # it was interrupted between its last checkpoint and the record of its end
                self.end_trial(trial.number, TrialEnd(reason=stop))
                continue
            if end:
                self.store.write_json(f"failures/t{trial.number:03d}-{end.ended:.0f}.json", end.model_dump())
            self.store.delete(f"trials/t{trial.number:03d}.end.json")
            unfinished.append(trial)
        return unfinished

    def trial_ends(self) -> dict[int, TrialEnd]:
        """Return how each ended trial ended, by its number."""
        ends = {}
        for number in self._trial_numbers(".end.json"):
            end = self._ends.get(number) or read_record(self.store, TrialEnd, f"trials/t{number:03d}.end.json")
            if end:
                ends[number] = end
        self._ends = {number: end for number, end in ends.items() if end.reason != "failed"}
        return ends

    def earlier_failures(self) -> list[tuple[int, TrialEnd]]:
        """Return the number and the failure of each trial that a resume has tried again."""
        names = self.store.names("failures", ".json")
        ends = ((name, read_record(self.store, TrialEnd, f"failures/{name}")) for name in names)
        return [(int(name[1:].partition("-")[0]), end) for name, end in ends if end]

    def checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints of the fine-tuned trials. Raises UserError if one has lost its record.

        A record is written last, so only that of an unfinished trial's next checkpoint may be missing.
        """
        checkpoints = super().checkpoints()
        without_record = set(self.store.names("checkpoints")) - {checkpoint.name for checkpoint in checkpoints}
        if not without_record:
            return checkpoints
        finished = {trial for trial, end in self.trial_ends().items() if end.reason in get_args(NormalEnd)}
        for name in sorted(without_record):
            match = re.fullmatch(r"t(\d+)-e(\d+)", name)
            if match is None:
                continue
            trial = int(match[1])
            evaluation = int(match[2])
            is_past = trial in finished or self._find(checkpoint_name(trial, evaluation + 1))
            if is_past and not self._find(name):  # a live search may have written it since the listing
                raise self.store.damaged(f"checkpoints/{name}/record.json")
        return checkpoints

    def seconds_spent(self) -> float:
        """Return the wall time of the search, summed over all of its starts."""
        clock = read_record(self.store, Clock, "clock.json")
        return clock.seconds if clock else 0.0

    def write_seconds_spent(self, seconds: float) -> None:
        self.store.write_json("clock.json", {"seconds": seconds})

    # Choosing, and the test split

    @property
    def test(self) -> HeldOut:
        return HeldOut(self.store, self.info)

    def selection(self) -> Choice | None:
        """Return what `select` or `confirm` last chose."""
        return read_record(self.store, Choice, "selection.json")

    def selection_is_older_than(self, moment: float) -> bool:
        """Return whether the selection was written before that time, or never."""
        return self.store.modified("selection.json") < moment

    def write_selection(self, choice: Choice) -> None:
        self.store.write_json("selection.json", choice.as_json())

    def seeds_run(self, trial: int) -> "RunFolder":
        """Return the inner run in which a trial's settings, and ERM, are trained again with other seeds."""
        return self._inner(f"seeds/t{trial:03d}")

    def preflight_run(self) -> "RunFolder":
        """Return a new inner run for a preflight, on the storage that the search itself will use."""
        return self._inner(f"preflight/{time.strftime('%Y%m%d-%H%M%S')}")

    def _inner(self, name: str) -> "RunFolder":
        return RunFolder(self.store.inner_location(name))

    @functools.cached_property
    def features(self) -> Store:
        """Where nodes hand encoder features to each other."""
        return self._inner("features").store

    # Conditions, baselines and audits

    def conditions(self, checkpoint: str) -> ConditionTable | None:
        """Return the checkpoint's figures under the standard recording conditions, if they have been measured."""
        return read_record(self.store, ConditionTable, f"conditions/{checkpoint}.json")

    def write_conditions(self, checkpoint: str, table: ConditionTable) -> None:
        self.store.write_json(f"conditions/{checkpoint}.json", table.as_json())

    def baselines(self) -> dict[str, pa.Table]:
        """Each zero-shot subject's dev predictions, by its name."""
        tables = [self.store.read_table(f"baselines/{n}") for n in self.store.names("baselines", ".parquet")]
        return {table["subject"][0].as_py(): table for table in tables}

    def add_baseline(self, name: str, predictions: pa.Table) -> None:
        named = predictions.append_column("subject", pa.array([name] * len(predictions)))
        self.store.write_table(f"baselines/{file_name(name)}.parquet", named)

    @property
    def audits(self) -> AuditFolder:
        return AuditFolder(self._inner("audits").store)

    # What is derived from the records

    def checkpoint_rows(self) -> list[dict[str, Any]]:
        """Return each checkpoint's record as a row, with the settings that differ between trials."""
        trials = self.trials()
        probes = self.probes.records()
        if self.probe_plan.is_searched:
            trials += [probe.trial for probe in probes]
        keys = [key for key in self.info.spec.values() if any(key in trial.settings for trial in trials)]
        for trial in trials:
            if trial.number not in self._effective:
                self._effective[trial.number] = self.spec_of(trial).effective()
        checkpoints = self.checkpoints()
        if self.probe_plan.is_searched:
            checkpoints += self.probes.checkpoints()
        rows = []
        for checkpoint in checkpoints:
            settings = self._effective[checkpoint.trial]
            rows.append(checkpoint.as_json() | {key: settings.get(key) for key in keys})
        return rows

    def write_index(self) -> None:
        """Write `checkpoints.parquet` for other tools. raysearch itself reads only the records."""
        if rows := self.checkpoint_rows():
            columns = {name: arrow_column([row[name] for row in rows]) for name in rows[0]}
            self.store.write_table("checkpoints.parquet", pa.table(columns))
