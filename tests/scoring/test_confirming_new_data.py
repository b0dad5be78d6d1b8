"""`confirm` on real audio: tables that lose rows or hide copies, and its agreement with `evaluate` of the export."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, event, example, given, settings
from hypothesis import strategies as st
from scipy import signal

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.check import check_clips
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.audio import listen
from raysearch.features.cache import cache_root
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.scoring.copies import copies_of, fingerprints_of
from tests.support.corpus import tone, write_csv, write_wav
from tests.support.probe_runs import only_probes
from tests.support.tiny_models import WORDS

LABELS = WORDS[:4]
CLAIM = {"max_gap": 25, "checkpoint": "head"}


def recorded(folder, split, speakers, seed):
    """Eight tones for each speaker, whose pitch is the label."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(8 * speakers):
        speaker, label = number // 8, number % 4
        samples = tone(300 * 2 ** (label + random.normal(0, 0.03)), random.uniform(0.5, 0.7))
        path = write_wav(folder / f"{split}/{number}.wav", samples + random.normal(0, 0.01, len(samples)))
        gender = ("female", "male")[speaker % 2]
        rows.append(
            {"audio": path, "label": LABELS[label], "gender": gender, "speaker": f"{split} {speaker}", "split": split}
        )
    return rows


def saved_again(row, folder):
    """At another rate and gain, so that no sample is as it was."""
    samples = signal.resample_poly(listen(row["audio"], 30).samples, 3, 2) / 2
    path = folder / "again" / row["audio"].parent.name / row["audio"].name
    return row | {"audio": write_wav(path, samples, 24000), "speaker": f"renamed {row['speaker']}"}


@dataclass(frozen=True)
class Trained:
    folder: Path
    train: list[dict]
    dev: list[dict]
    new: list[dict]

    def fresh_run(self, folder):
        return shutil.copytree(self.folder / "run", folder / "run")


def train(tiny, folder, rows):
    """A search that has only its probes, which tell these tones apart."""
    manifest = write_csv(folder / "corpus.csv", rows)
    only_probes(tiny(data__manifest=str(manifest), model__linear_head="start"), folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    rows = Trained(
        folder, recorded(folder, "train", 12, 1), recorded(folder, "dev", 12, 2), recorded(folder, "test", 24, 3)
    )
    run = train(tiny, folder, rows.train + rows.dev)
    workflows.export(run, folder / "model", checkpoint="head")
    return rows


def test_labels_that_the_model_lacks_stop_the_gate_until_the_advised_map_is_given(trained, tmp_path, cli):
    run = trained.fresh_run(tmp_path)
    rows = [row | {"label": "other"} if row["label"] == LABELS[0] else row for row in trained.new]
    table = write_csv(tmp_path / "misspelt.csv", rows)
    refused = workflows.confirm(run, data=table, **CLAIM)
    assert (refused["confirmed"], refused["left_out"], refused["unknown_labels"]) == (False, 48, {"other": 48})
    assert ("--map OLD=NEW" in refused["reason"], RunFolder.open(run).test.uses()) == (True, [])

    command = ["confirm", run, "--data", table, "--max-gap=25", "--checkpoint=head", "--check", "--json"]
    assert cli(*command).code == 3
    mapped = cli(*command, "--map", f"other={LABELS[0]}").json
    expected = workflows.evaluate(trained.folder / "model", write_csv(tmp_path / "right.csv", trained.new))
    assert (mapped["left_out"], mapped["tested"][0]["wf1"]) == (0, expected["wf1"])


def test_a_class_that_is_renamed_to_itself_is_left_out_and_counted(trained, tmp_path):
    run = trained.fresh_run(tmp_path)
    rows = [row | {"label": "boredom"} for row in trained.new[:8]] + trained.new[8:]
    table = write_csv(tmp_path / "new.csv", rows)
    verdict = workflows.confirm(run, data=table, label_map={"boredom": "boredom"}, **CLAIM)
    assert (verdict["confirmed"], verdict["left_out"], verdict["unknown_labels"]) == (True, 8, {"boredom": 8})
    assert not workflows.confirm(run, data=table, **CLAIM)["confirmed"]  # the stored verdict does not answer this


def test_a_table_with_none_of_the_models_labels_is_told_of_map(trained, tmp_path):
    table = write_csv(tmp_path / "new.csv", [row | {"label": f"x{row['label']}"} for row in trained.new])
    with pytest.raises(UserError, match="--map OLD=NEW"):
        workflows.confirm(trained.fresh_run(tmp_path), data=table, **CLAIM)


def test_training_clips_that_were_saved_again_are_not_new(trained, tmp_path):
    table = write_csv(tmp_path / "new.csv", [saved_again(row, tmp_path) for row in trained.train])
    with pytest.raises(UserError, match="is not new: 96 clip"):
        workflows.confirm(trained.fresh_run(tmp_path), data=table, **CLAIM)


def test_the_runs_audio_is_needed_only_once_to_recognise_copies(trained, tmp_path):
    run = trained.fresh_run(tmp_path)
    table = write_csv(tmp_path / "new.csv", trained.new)
    workflows.confirm(run, data=table, **CLAIM)
    folder = RunFolder.open(run)
    folder.move_audio({utterance.id: "/gone.wav" for utterance in folder.utterances})
    cache = cache_root() / "fingerprints-1.parquet"
    cached = cache.read_bytes()
    cache.unlink()
    assert workflows.confirm(run, data=table, **CLAIM)["confirmed"]  # by the run's own fingerprints

    folder.store.delete("fingerprints.parquet")
    cache.write_bytes(cached)
    assert workflows.confirm(run, data=table, **CLAIM)["confirmed"]  # by the cache's

    folder.store.delete("fingerprints.parquet")
    cache.write_bytes(cached[:100] + bytes(50) + cached[150:])
    with pytest.raises(UserError, match="--root"):
        workflows.confirm(run, data=table, **CLAIM)


def test_copies_do_not_make_two_speakers_of_one(trained, tmp_path):
    few = trained.new[: 8 * 6]
    table = write_csv(tmp_path / "new.csv", few + [saved_again(row, tmp_path) for row in few])
    verdict = workflows.confirm(trained.fresh_run(tmp_path), data=table, **CLAIM)
    assert (verdict["confirmed"], verdict["left_out"], verdict["speakers"]) == (False, 48, {"female": 3, "male": 3})


def test_copies_in_a_corpus_own_test_split_do_not_count(trained, tiny, tmp_path):
    copies = [saved_again(row, tmp_path) | {"split": "test"} for row in trained.train[:16] + trained.dev[:8]]
    run = train(tiny, tmp_path, trained.train + trained.dev + trained.new + copies)
    verdict = workflows.confirm(run, **CLAIM)
    assert (verdict["confirmed"], verdict["left_out"]) == (True, 24)
    assert sorted(RunFolder.open(run).test.copies().values()) == ["dev"] * 8 + ["train"] * 16
    compared = workflows.compare(f"{run}:head", f"{run}:head-plain", split="test")
    assert compared["first"]["intervals"] == verdict["tested"][0]["intervals"]


def mislabelled(row, folder):
    return [row | {"label": LABELS[(LABELS.index(row["label"]) + 1) % 4]}] if row["label"] in LABELS else [row]


def test_a_claim_that_holds_only_without_the_repeated_rows_is_not_confirmed(trained, tmp_path):
    repeats = [mislabelled(row, tmp_path)[0] for row in trained.new if row["gender"] == "male"]
    table = write_csv(tmp_path / "new.csv", trained.new + repeats)
    verdict = workflows.confirm(trained.fresh_run(tmp_path), data=table, **CLAIM)
    assert (verdict["tested"][0]["passed"], verdict["void_kind"]) == (True, "fails_on_every_row")


def silenced(row, folder):
    return [row | {"audio": write_wav(folder / "silent" / row["audio"].name, np.zeros(8000))}]


def lengthened(row, folder):
    """To five times the clips that the model was trained on."""
    if not row["audio"].exists():
        return [row]
    samples = listen(row["audio"], 30).samples
    noise = np.random.default_rng(int(row["audio"].stem)).normal(0, 0.01, 5 * len(samples))
    return [row | {"audio": write_wav(folder / "long" / row["audio"].name, np.tile(samples, 5) + noise)}]


def test_long_recordings_are_recognised_by_their_first_sound(tmp_path):
    def after_silence(name, seed, gain):
        samples = np.concatenate([np.zeros(40 * 16000), np.random.default_rng(seed).normal(0, gain, 40 * 16000)])
        return Utterance(name, str(write_wav(tmp_path / f"{name}.wav", samples)), LABELS[0])

    rows = [after_silence("original", 1, 0.1), after_silence("copy", 1, 0.05), after_silence("other", 2, 0.1)]
    original, copy, other = check_clips(rows, Data()).utterances
    found = copies_of(fingerprints_of([original], ignore), fingerprints_of([copy, other], ignore))
    assert found == {copy.digest: original.digest}


EDITS = {
    "silent": silenced,
    "long": lengthened,
    "dropped": lambda row, folder: [],
    "mislabelled": mislabelled,
    "listed again with a wrong label": lambda row, folder: [row, *mislabelled(row, folder) * 3],
    "spelt otherwise": lambda row, folder: [row | {"label": "other"}],
    "of no gender": lambda row, folder: [row | {"gender": ""}],
    "of no speaker": lambda row, folder: [row | {"speaker": ""}],
    "in another language": lambda row, folder: [row | {"language": "ja"}],
    "missing": lambda row, folder: [row | {"audio": folder / "gone" / row["audio"].name}],
    "saved again under another name": lambda row, folder: (
        [row, saved_again(row, folder)] if row["audio"].exists() else [row]
    ),
}
ROWS = {
    "all": lambda number, row: True,
    "men": lambda number, row: row["gender"] == "male",
    "one class": lambda number, row: row["label"] == LABELS[0],
    "one class of women": lambda number, row: (row["gender"], row["label"]) == ("female", LABELS[1]),
    "half of the speakers": lambda number, row: number // 16 % 2 == 0,
    "a few": lambda number, row: number % 23 == 0,
}
FIGURES = {"max_gap": "gap", "max_recall_gap": "worst_recall_gap"}


@pytest.mark.thorough
@settings(max_examples=15, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(
    edits=st.lists(st.tuples(st.sampled_from(list(EDITS)), st.sampled_from(list(ROWS))), min_size=1, max_size=2),
    flag=st.sampled_from(list(FIGURES)),
    limit=st.sampled_from([60, 25]),
    view=st.sampled_from([{}, {"gap": "mean_recall_gap"}, {"class_mix": "equal"}]),
)
@example(edits=[("silent", "a few"), ("long", "one class of women")], flag="max_gap", limit=60, view={})
@example(edits=[("silent", "men")], flag="max_gap", limit=25, view={})
@example(edits=[], flag="max_gap", limit=25, view={})
@example(edits=[("mislabelled", "all")], flag="max_gap", limit=25, view={})
@example(edits=[("spelt otherwise", "one class")], flag="max_gap", limit=25, view={})
@example(edits=[("listed again with a wrong label", "men")], flag="max_gap", limit=25, view={})
def test_whatever_is_done_to_the_table_a_confirmed_claim_holds_on_evaluate_of_the_export(
    trained, edits, flag, limit, view
):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [row | {"language": "en"} for row in trained.new]
        for edit, where in edits:
            edited = []
            for number, row in enumerate(rows):
                edited += EDITS[edit](row, folder) if ROWS[where](number, row) else [row]
            rows = edited
        if not rows:
            return
        table = write_csv(folder / "new.csv", rows)
        try:
            verdict = workflows.confirm(
                trained.fresh_run(folder), data=table, checkpoint="head", **{flag: limit}, **view
            )
        except UserError:
            verdict = {"confirmed": False}
        event(f"confirmed: {verdict['confirmed']}")
        assert verdict["confirmed"] or edits
        if not verdict["confirmed"]:
            return
        served = workflows.evaluate(trained.folder / "model", table, split="all", **view)

    assert served[FIGURES[flag]] <= limit
    assert served["count"] >= 0.9 * len(rows)
    assert served["score"] > 40  # guessing has about 25
    if not verdict["left_out"]:
        assert (served["score"], served["gap"]) == (verdict["tested"][0]["score"], verdict["tested"][0]["gap"])
