"""Create a run folder from a spec, or make sure that an existing one is the same run."""

import contextlib
import importlib.metadata
import importlib.util
import os
import pwd
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, cast

from raysearch import __version__
from raysearch.config.modalities import WEIGHINGS
from raysearch.config.sections import ON_ANY_ENCODER, Model
from raysearch.config.spec import Spec
from raysearch.corpus.check import CheckedCorpus, check_corpus
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.manifest import fingerprint, read_corpus, with_bands
from raysearch.corpus.problems import Reading
from raysearch.corpus.utterances import cells_of, cross_validated, dev_utterances
from raysearch.errors import UserError
from raysearch.fairness.cells import Cells
from raysearch.fairness.measures import MEASURES
from raysearch.fairness.metrics import COMPARABLE, Outcomes, guessing_wf1, languages_with_a_gap, summarise
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.launch.heard_corpus import heard_corpus, with_window_lengths
from raysearch.launch.resuming import changed_code, require_same_run
from raysearch.progress import OnProgress, Say, ignore
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import hold_lease
from raysearch.runs.modalities import tries_words
from raysearch.runs.records import RunInfo

_LIBRARIES = ("torch", "transformers", "peft", "deepspeed", "ray", "optuna", "numpy", "av")


def run_folder_at(out: str | Path) -> RunFolder:
    """Return the run folder at `out`.

    The working folder of a Ray job is a temporary copy, so in a job a relative path counts from the home folder.
    """
    if (
        "://" not in str(out)
        and "runtime_resources" in Path.cwd().parts
        and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    ):
        out = Path(pwd.getpwuid(os.getuid()).pw_dir) / Path(out).expanduser()
    return RunFolder(out)


def library_versions() -> dict[str, str]:
    installed = [name for name in _LIBRARIES if importlib.util.find_spec(name)]
    return {"raysearch": __version__} | {name: importlib.metadata.version(name) for name in installed}


def _possible_values(spec: Spec, key: str) -> list[object]:
    """Return the spec's value of `key`, its space's choices or ends, and the values in `search.include`."""
    values = [spec.values()[key]]
    choices = spec.space.get(key)
    if isinstance(choices, list):
        values.extend(choices)
    elif choices is not None:
        values.extend([choices.low, choices.high])
    values.extend(entry[key] for entry in spec.search.include if key in entry)
    return values


def _require_a_gap(dev: Cells, labels: list[str], spec: Spec) -> None:
    gap = spec.search.gap
    if not languages_with_a_gap(dev, labels, "acc_gap"):  # which any two groups have
        raise UserError(
            f"No language has two values of {' & '.join(spec.data.group)} in the dev split, "
            "so there is no gap to search on. `raysearch check` shows the counts."
        )
    if gap in MEASURES and not languages_with_a_gap(dev, labels, gap):
        raise UserError(
            f"In the dev split, the groups have too few emotions in common for the {MEASURES[gap].title}, "
            f"so there is no gap to search on. {COMPARABLE} `raysearch check` shows the counts."
        )


def checked_corpus(spec: Spec, kind: str, on_progress: OnProgress) -> tuple[CheckedCorpus, str]:
    """Check the data, and return the corpus that a run would train on and the fingerprint of its manifests."""
    if spec.model.load_in_4bit and importlib.util.find_spec("bitsandbytes") is None:
        raise UserError("model.load_in_4bit needs bitsandbytes. Install it, or raysearch's `4bit` extra.")
    reading = Reading()
    listed = read_corpus(spec.data, reading)
    modalities = _possible_values(spec, "model.modality") if kind == "search" else [spec.model.modality]
    if "multimodal" in modalities and not any(utterance.transcript for utterance in listed):
        raise UserError(
            "model.modality is multimodal, but the manifest has no transcripts. "
            "Add them, as `raysearch transcribe` does, or use unimodal."
        )
    if spec.train.gender_swap or "train.gender_swap" in spec.space:
        if "multimodal" not in modalities:
            raise UserError("train.gender_swap changes transcripts, but model.modality is unimodal. Use multimodal.")
        WordLists(spec.data.swap_words).require({utterance.language for utterance in listed})
    data = spec.data if kind == "search" else spec.data.model_copy(update={"folds": None})
    corpus = check_corpus(listed, data, on_progress, reading)
    corpus.require_sound()
    judged = dev_utterances(corpus.utterances)
    dev = cells_of(judged, spec.data)
    labels = [utterance.label for utterance in judged]
    if kind == "search":
        _require_a_gap(dev, labels, spec)
    summarise(Outcomes.of(dev, labels, labels[::-1]), spec.search.gap)  # a fault in the user's measure is met now
    return corpus, fingerprint(listed)


def cut_into_windows(
    spec: Spec, corpus: CheckedCorpus, longest_input: Callable[[Model], float], on_progress: OnProgress
) -> tuple[Spec, CheckedCorpus]:
    """Return the spec with its window lengths, and the corpus with windows that suit every trial of the search.

    `longest_input` gives the most seconds that a model takes at once.
    """
    shortest = int(min(cast(list[float], _possible_values(spec, "model.window_seconds"))))
    model = spec.model.model_copy(update={"window_seconds": shortest})
    spec = with_window_lengths(spec, corpus.utterances, longest_input(model))
    return spec, heard_corpus(corpus, spec, on_progress)


def with_run_defaults(spec: Spec, stored: Spec | None = None) -> Spec:
    """Fill in the settings that a run fixes when it begins: `model.linear_head`, and a numeric group's bands.

    `stored` is the spec of a run that resumes. That run keeps what it began with, where the spec leaves it open.
    """
    spec = spec.model_copy(update={"data": with_bands(spec.data, stored.data if stored else None)})
    if stored:
        lengths = stored.data.window.model_dump() | spec.data.window.model_dump(exclude_none=True)
        spec = spec.with_settings({"data.window." + key: seconds for key, seconds in lengths.items()})
        for name in ("answer_spelling", "gradient_checkpointing"):
            if getattr(spec.model, name) is None:
                spec = spec.with_settings({f"model.{name}": getattr(stored.model, name)})
    return spec.with_settings({"model.linear_head": _linear_head_mode(spec, stored)})


def _linear_head_mode(spec: Spec, stored: Spec | None) -> str | None:
    """Return the value of `model.linear_head`. Its default is `start` wherever the backbone allows that."""
    if spec.model.linear_head:
        return spec.model.linear_head
    if stored:
        return stored.model.linear_head
    return "start" if spec.model.backbone in ON_ANY_ENCODER else "reference"


def prepare_new_run(
    spec: Spec, kind: Literal["search", "train"], say: Say, on_progress: OnProgress
) -> tuple[RunInfo, CheckedCorpus]:
    """Check the data and pin the models, and return the record and the corpus of a new run.

    Pinning reveals a wrong model name now, and makes every node load the same weights.
    """
    spec = with_run_defaults(spec)
    corpus, data_fingerprint = checked_corpus(spec, kind, on_progress)
    from raysearch.model.sources.staging import longest_input, pin_models

    labels = list(dict.fromkeys(spec.data.labels or sorted({utterance.label for utterance in corpus.utterances})))
    models = pin_models(spec, labels, searched=kind == "search")
    if kind == "search" and tries_words(spec, cross_validated(corpus.utterances)):
        reading = pin_models(spec.as_probe().with_settings(WEIGHINGS["both"][0]), labels, searched=False)
        models = list(dict.fromkeys(models + reading))
    spec, corpus = cut_into_windows(spec, corpus, lambda model: longest_input(model, labels), on_progress)
    for problem in corpus.problems:
        say(f"Note: {problem.message}")
    dev = dev_utterances(corpus.utterances)
    info = RunInfo(
        kind=kind,
        spec=spec,
        labels=labels,
        data_fingerprint=data_fingerprint,
        guessing_wf1=guessing_wf1(
            cells_of(dev, spec.data), [utterance.label for utterance in dev], spec.search.score, spec.search.class_mix
        ),
        versions=library_versions(),
        models=models,
    )
    return info, corpus


def check_resumable(run: RunFolder, spec: Spec, kind: str) -> tuple[Spec, dict[str, str]]:
    """Return the spec with which a run goes on, and where its audio has moved. Raises `UserError` if it may not."""
    spec = upgrade.as_it_began(with_run_defaults(spec, run.info.spec), run.info.spec, run.info.reader)
    return spec, require_same_run(run, spec, kind)


@contextlib.contextmanager
def started_run(
    out: str | Path,
    spec: Spec,
    kind: Literal["search", "train"],
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    synthetic: bool = False,
) -> Iterator[RunFolder]:
    """Yield the run folder, new or resumed, and hold it against other writers. A refused start writes nothing.

    `synthetic` marks a new run's speech as synthetic, which its report then says.
    """
    run = run_folder_at(out)
    if run.exists():
        spec, moved_paths = check_resumable(run, spec, kind)
        with hold_lease(run.store):
            say(f"Resuming {run.location}")
            for name in changed_code(run, spec):
                say(f"Note: the code of {name} has changed. What was trained stays, and nothing is shared with it.")
            run.move_audio(moved_paths)
            run.write_info(run.info.model_copy(update={"spec": spec}))
            yield run
        return
    run.require_unused()
    with decoding_once(cache_root()):
        info, corpus = prepare_new_run(spec, kind, say, on_progress)
        info = info.model_copy(update={"synthetic": synthetic})
        with hold_lease(run.store):
            if run.exists():
                raise UserError(f"Another process has just started a run in {run.location}. Choose another --out.")
            run.create(info, corpus)
            say(f"Run folder: {run.location}")
            yield run
