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
from raysearch.config.named_code import needing_trust
from raysearch.config.plan import Plan
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.check import CheckedCorpus, DataSummary
from raysearch.corpus.kept_tables import keep_tables
from raysearch.corpus.label_skew import has_even_shares
from raysearch.corpus.predictions import answers_table, predicted_labels
from raysearch.corpus.tables.writing import arrow_column
from raysearch.corpus.utterances import Utterance, from_arrow, judging, to_arrow
from raysearch.errors import UserError, some
from raysearch.runs import upgrade, upgrade_heads
from raysearch.runs.audits import AuditFolder
from raysearch.runs.cached_audio import restored_places
from raysearch.runs.checkpoints import CheckpointFolder
from raysearch.runs.columns import as_kept
from raysearch.runs.derived import DerivedFiles
from raysearch.runs.held_out import HeldOut
from raysearch.runs.moved_audio import places_under
from raysearch.runs.pins import pinned
from raysearch.runs.records import (
    FIRST_PROBE,
    Checkpoint,
    Choice,
    Clock,
    RunInfo,
    Stop,
    Trial,
    TrialEnd,
    checkpoint_name,
    names_a_probe,
    read_record,
)
from raysearch.runs.store import Store, file_name
from raysearch.text import csv_text

_BEGUN = ".raysearch"  # there from before any file that could also be a user's own, until run.json is
_BEFORE_RUN_JSON = {"utterances.parquet", "data.json", "left_out.csv"}
_BEFORE_THAT = {"lease.json", "logs", "preflight", "Thumbs.db", "desktop.ini"}


class RunFolder(CheckpointFolder):
    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.derived = DerivedFiles(self.store)
        self._trials: dict[int, Trial] = {}  # a trial's settings never change, nor does any end but a failure
        self._ends: dict[int, TrialEnd] = {}
        self._effective: dict[int, Settings] = {}

    @classmethod
    def open(cls, location: str | Path, trust_code: bool = False) -> "RunFolder":
        """Only with `trust_code` may the user's code that its spec names be imported."""
        run = cls(location)
        if not run.exists():
            raise UserError(f"{run.location} is not a run folder: it has no run.json.")
        if trust_code:
            run.info.spec.trust_code()
        return run

    @classmethod
    def open_to_work(cls, location: str | Path, trust_code: bool, root: str | Path | None = None) -> "RunFolder":
        """For a command that trains or scores by the stored spec, so that it is refused before it has done anything.

        `root` is where the audio is now, if it has moved.
        """
        run = cls.open(location, trust_code)
        choice = run.selection()  # whose rule has the measure that `select --gap` was given
        measure = str(choice.rule.get("measure")) if choice and choice.rule else ""
        if trust_code and user_code.is_import_path(measure):
            user_code.trust(measure)
        if not trust_code and (names := needing_trust(run.info.spec, measure)):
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
        """A start that was cut short may have left files; anything else belongs to someone."""
        names = self.store.names()
        ours = _BEFORE_THAT | (_BEFORE_RUN_JSON if _BEGUN in names else set())
        if foreign := [name for name in names if name not in ours and not name.startswith(".")]:
            raise UserError(f"{self.location} is not a run folder, and holds {foreign[0]}. Choose another --out.")

    def create(self, info: RunInfo, corpus: CheckedCorpus) -> None:
        keep_tables(info.spec.data.manifest)
        self.store.write(_BEGUN, b"")
        self.store.write_table("utterances.parquet", to_arrow(as_kept(corpus.utterances, info.spec.data)))
        self.store.write_json("data.json", corpus.summary().as_json())
        header = ("id", "audio", "split", "language", "gender")
        rows = [
            [*map(clip.utterance.value, header), clip.fault, clip.detail, clip.utterance.key(corpus.data.group)]
            for clip in corpus.left_out
        ]
        self.store.write("left_out.csv", csv_text([[*header, "fault", "detail", "group"], *rows]).encode())
        self.write_info(info)

    def create_like(self, source: "RunFolder", info: RunInfo, utterances: list[Utterance] | None = None) -> None:
        """A new run on the data of another, or on these of its utterances."""
        self.store.write(_BEGUN, b"")
        self.store.write_table("utterances.parquet", to_arrow(as_kept(utterances or source.utterances, info.spec.data)))
        for name in ("data.json", "left_out.csv"):
            self.store.write(name, source.store.read(name))
        source.test.pass_uses_to(self.store)
        self.write_info(info)

    def write_info(self, info: RunInfo) -> None:
        """Only this process has the spec's callbacks: they are code, and their arguments may be keys."""
        self.store.write_json("run.json", upgrade.without_callbacks(info.model_dump()))
        self.store.delete(_BEGUN)
        self.__dict__["info"] = info
        for derived in ("_plan_alone", "_plan_after_probes", "probe_plan"):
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
        """Of the fine-tuned trials. It gains the best probes' settings once those are known."""
        is_known = self.probe_plan.is_searched and self.probes.second_stage()
        return self._plan_after_probes if is_known else self._plan_alone

    @functools.cached_property
    def _plan_alone(self) -> Plan:
        spec, kind = self.info.spec, self.info.kind
        return Plan(spec, kind, kind == "search" and has_even_shares(self.utterances, spec.data))

    @functools.cached_property
    def _plan_after_probes(self) -> Plan:
        second_stage = self.probes.second_stage()
        return replace(self._plan_alone, from_probes=second_stage.settings if second_stage else ())

    def move_audio(self, places: Mapping[str, str]) -> None:
        """By utterance. A clip's digest still has to match when it is read."""
        for utterance in self.utterances if places else ():
            utterance.audio = places.get(utterance.id, utterance.audio)
        if places:
            self.store.write_table("utterances.parquet", to_arrow(self.utterances))

    def restore_audio(self, root: str | Path | None = None) -> None:
        """Make again what a deleted cache held of the run's audio. Call it before that audio is read."""
        places = restored_places(self.utterances, self.info.spec.data, root)
        with contextlib.suppress(OSError):  # in a read-only run, only this process learns of them
            self.move_audio(places)

    def find_audio(self, root: str | Path) -> None:
        self.move_audio(places_under(self.utterances, root))

    @property
    def has_folds(self) -> bool:
        return any(utterance.fold for utterance in self.utterances)

    def data_summary(self) -> DataSummary:
        if (summary := read_record(self.store, DataSummary, "data.json")) is None:
            raise self.store.damaged("data.json")
        return summary

    # Probes

    @functools.cached_property
    def probe_plan(self) -> ProbePlan:
        return ProbePlan(self.info.spec, self.info.kind)

    @property
    def probe_spec(self) -> Spec:
        """What all of the run's probes share, with the run's own weights."""
        return pinned(self.info.spec.as_probe(), self.info.models)

    def lacks_probes(self) -> bool:
        """Also where `probes.trials` has been raised, and the space may hold more."""
        if not self.probe_plan.listed:
            return False
        fitted = len(self.probes.records())
        second_stage = self.probes.second_stage()
        if second_stage is None:
            return True
        return self.probe_plan.is_searched and not second_stage.is_exhausted and fitted < self.probe_plan.budget

    @property
    def tuning(self) -> Settings:
        """Of the frozen probe that the fine-tuned trials start from, if they do."""
        second_stage = self.probes.second_stage() if self.info.spec.model.starts_from_head else None
        return second_stage.tuning if second_stage else {}

    def probes_answer_more_than_dev(self) -> bool:
        if self.has_folds or not (probes := self.probes.checkpoints()):
            return False
        return probes[0].stored_name is None or upgrade_heads.has_answers_to_train(self.store)

    def predictions_out_of_fold(self, probe: str) -> pa.Table:
        """Its answers to the `cross_validated` utterances."""
        scores = self.probes.scores(probe, len(self.info.labels))
        if scores is None:
            return upgrade_heads.answers_out_of_fold(self.store, probe)
        return pa.table({"prediction": predicted_labels(self.info.labels, scores)})

    def dev_predictions(self, checkpoint: str, columns: list[str] | None = None) -> pa.Table:
        """A probe's are from the model that was not fitted on them."""
        scores = self.probes.scores(checkpoint, len(self.info.labels)) if names_a_probe(checkpoint) else None
        if scores is None:
            return super().dev_predictions(checkpoint, columns)
        dev = judging(self.utterances)
        if columns == ["prediction"]:
            return pa.table({"prediction": predicted_labels(self.info.labels, scores[: len(dev)])})
        table = answers_table(dev, self.info.labels, scores[: len(dev)])
        return table.select(columns or table.column_names)

    # Trials

    def add_trial(self, trial: Trial) -> None:
        self.store.write_json(f"trials/t{trial.number:03d}.json", trial.model_dump())
        self._trials[trial.number] = trial

    def trial(self, number: int) -> Trial:
        if number >= FIRST_PROBE and (probe := self.probes.record(number)):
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
        spec = self.info.spec.with_settings(self.tuning | trial.settings).model_copy(
            update={"resources": trial.resources}
        )
        return pinned(spec, self.info.models)

    def end_trial(self, number: int, end: TrialEnd) -> None:
        self.store.write_json(f"trials/t{number:03d}.end.json", end.model_dump())
        if end.reason != "failed":  # a failed trial is tried again when the run resumes
            self._drop_state_of(number, len(self.checkpoints_of(number)))

    def unfinished_trials(self) -> list[Trial]:
        """The trials that a resumed run goes on with. Failed ones are reopened: the cause may be put right."""
        ends, waiting = self.trial_ends(), []
        for trial in self.trials():
            if trial.number in ends and ends[trial.number].reason != "failed":
                continue
            last = self.checkpoints_of(trial.number)[-1:]
            if last and last[0].stop:
                self.end_trial(trial.number, TrialEnd(reason=last[0].stop))
            else:
                if end := ends.get(trial.number):
                    self.store.write_json(f"failures/t{trial.number:03d}-{end.ended:.0f}.json", end.model_dump())
                self.store.delete(f"trials/t{trial.number:03d}.end.json")
                waiting.append(trial)
        return waiting

    def trial_ends(self) -> dict[int, TrialEnd]:
        ends = {
            n: self._ends.get(n) or read_record(self.store, TrialEnd, f"trials/t{n:03d}.end.json")
            for n in self._trial_numbers(".end.json")
        }
        self._ends = {number: end for number, end in ends.items() if end and end.reason != "failed"}
        return {number: end for number, end in ends.items() if end}

    def earlier_failures(self) -> list[tuple[int, TrialEnd]]:
        """Of trials that a resume has tried again."""
        names = self.store.names("failures", ".json")
        ends = ((name, read_record(self.store, TrialEnd, f"failures/{name}")) for name in names)
        return [(int(name[1:].partition("-")[0]), end) for name, end in ends if end]

    def checkpoints(self) -> list[Checkpoint]:
        """A record is written last, so only that of an unfinished trial's next checkpoint may be missing."""
        found = super().checkpoints()
        if lacking := set(self.store.names("checkpoints")) - {checkpoint.name for checkpoint in found}:
            whole = {trial for trial, end in self.trial_ends().items() if end.reason in get_args(Stop)}
            for match in filter(None, (re.fullmatch(r"t(\d+)-e(\d+)", name) for name in sorted(lacking))):
                trial, evaluation = int(match[1]), int(match[2])
                is_past = trial in whole or self._find(checkpoint_name(trial, evaluation + 1))
                if is_past and not self._find(match[0]):
                    raise self.store.damaged(f"checkpoints/{match[0]}/record.json")
        return found

    def seconds_spent(self) -> float:
        """The wall time of all of the search's starts together."""
        return (read_record(self.store, Clock, "clock.json") or Clock(seconds=0)).seconds

    def write_seconds_spent(self, seconds: float) -> None:
        self.store.write_json("clock.json", {"seconds": seconds})

    # Choosing, and the test split

    @property
    def test(self) -> HeldOut:
        return HeldOut(self.store, self.info)

    def selection(self) -> Choice | None:
        """What `select` or `confirm` last chose."""
        return read_record(self.store, Choice, "selection.json")

    def selection_is_older_than(self, moment: float) -> bool:
        """True also if there is none."""
        return self.store.modified("selection.json") < moment

    def write_selection(self, choice: Choice) -> None:
        self.store.write_json("selection.json", choice.as_json())

    def seeds_run(self, trial: int) -> "RunFolder":
        """Where a trial's settings, and ERM, are trained again with other seeds."""
        return self._inner(f"seeds/t{trial:03d}")

    def preflight_run(self) -> "RunFolder":
        """A new one each time, on the storage that the search itself will use."""
        return self._inner(f"preflight/{time.strftime('%Y%m%d-%H%M%S')}")

    def _inner(self, name: str) -> "RunFolder":
        return RunFolder(self.store.inner_location(name))

    @functools.cached_property
    def features(self) -> Store:
        """Where nodes hand encoder features to each other."""
        return self._inner("features").store

    # Baselines and audits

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
        """Each record, with the settings that differ between trials."""
        trials = [*self.trials(), *(probe.trial for probe in self.probes.records() if self.probe_plan.is_searched)]
        keys = [key for key in self.info.spec.values() if any(key in trial.settings for trial in trials)]
        for trial in trials:
            if trial.number not in self._effective:
                self._effective[trial.number] = self.spec_of(trial).effective()
        checkpoints = [*self.checkpoints(), *(self.probes.checkpoints() if self.probe_plan.is_searched else [])]
        return [row.as_json() | {key: self._effective[row.trial].get(key) for key in keys} for row in checkpoints]

    def write_index(self) -> None:
        """`checkpoints.parquet`, for other tools. Nothing here reads it: the records are the truth."""
        if rows := self.checkpoint_rows():
            columns = {name: arrow_column([row[name] for row in rows]) for name in rows[0]}
            self.store.write_table("checkpoints.parquet", pa.table(columns))
