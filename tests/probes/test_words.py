"""Probes that read words, on a generated corpus in which the voice and the words each hold half of the label."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import raysearch
from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.corpus.manifest import read_manifest
from raysearch.errors import UserError
from raysearch.model.transcriber import Transcriber
from raysearch.runs.folder import RunFolder
from tests.support import without_raysearch
from tests.support.corpus import read_csv, tone, write_csv, write_wav
from tests.support.sounds import speech
from tests.support.tiny_models import WORDS

CUES = ("anger anger", "sadness sadness")


def write_halved_corpus(folder):
    """The pitch tells the first two labels from the last two, and the words the even ones from the odd ones."""
    random = np.random.default_rng(0)
    rows = []
    for split, size in (("train", 192), ("dev", 96), ("test", 64)):
        for index in range(size):
            label = index % 4
            clean = tone(300 * 4 ** (label // 2 + random.normal(0, 0.05)), random.uniform(0.2, 0.4))
            path = write_wav(folder / f"{split}{index}.wav", clean + random.normal(0, 0.003, len(clean)))
            filler = "".join(random.choice(list("abcdefg"), 5))
            rows.append(
                {
                    "audio": path,
                    "label": WORDS[label],
                    "gender": ("female", "male")[index // 4 % 2],
                    "language": "en",
                    "speaker": f"{split}{index // 4 % 12}",
                    "split": split,
                    "transcript": f"{filler} {random.choice(['she', 'he'])} {CUES[label % 2]}",
                }
            )
    return rows


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_halved_corpus(tmp_path_factory.mktemp("halved"))


@pytest.fixture(scope="module")
def search(tiny, tmp_path_factory):
    def searched(rows, **changes):
        folder = tmp_path_factory.mktemp("words")
        settings = tiny() | {"data.manifest": str(write_csv(folder / "manifest.csv", rows)), "probes.trials": 1}
        settings |= {"model.backbone": "probe", "model.probe.layers": "all", "model.probe.pooling": "mean"}
        settings["train.copies"] = None
        workflows.search("recommended-cpu", folder / "run", settings | changes)
        return RunFolder.open(folder / "run")

    return searched


@pytest.fixture(scope="module")
def run(search, rows):
    return search(rows)


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return workflows.export(run.location, tmp_path_factory.mktemp("export") / "model")["folder"]


@pytest.fixture
def whisper_hears(monkeypatch):
    """The small Whisper has no vocabulary. This lists the lengths of the clips that it is asked to transcribe."""
    lengths = []
    monkeypatch.setattr(Transcriber, "transcribe", lambda _, clip, language=None: lengths.append(len(clip)) or CUES[1])
    return lengths


def test_the_two_together_beat_either_alone(run, model):
    modalities = run.modalities
    scores = {modality: figures.score for modality, figures in modalities.figures.items()}
    assert (modalities.chosen, modalities.why) == ("both", "beyond_noise")
    assert scores["both"] > 90 and max(scores["speech"], scores["words"]) < 65
    for added in modalities.added.values():
        assert [change.interval[0] > 10 for change in added.groups.values()] == [True, True]
    assert workflows.evaluate(model, run.info.spec.data.manifest[0])["wf1"] > 90


def test_words_that_say_nothing_are_not_used(search, rows):
    run = search([row | {"transcript": row["transcript"].split()[0]} for row in rows])
    assert (run.modalities.chosen, run.modalities.why) == ("speech", "within_noise")
    assert not run.probe_spec.model.reads_words and run.audits.latest() == []


def test_a_script_is_no_shortcut_even_if_it_gives_the_label_away(search, rows):
    run = search([row | {"transcript": row["label"]} for row in rows])
    assert (run.modalities.chosen, run.modalities.why, run.modalities.figures) == ("speech", "scripted", {})


def test_words_can_be_turned_off_and_cannot_be_forced_without_transcripts(search, rows):
    assert not load_spec("recommended-cpu", ["model.modality=unimodal"]).offers_words
    with pytest.raises(UserError, match="raysearch transcribe"):
        search([row | {"transcript": ""} for row in rows], **{"probes.modalities": "words"})


def test_the_choice_is_audited_on_dev_and_the_report_and_the_card_show_it(run, model):
    (audit,) = run.audits.latest()
    assert (audit.audit, audit.tables["flips"][0]["texts"], run.test.uses()) == ("swap", 96, [])
    flips = f"{audit.tables['flips'][0]['flips_on_swap']:.1f}%"
    page = Path(run.location, "report.html").read_text()
    assert flips in page.partition('id="swap"')[2][:300] and 'id="modalities"' in page
    assert flips in Path(model, "README.md").read_text()


def test_missing_words_are_transcribed_alike_in_predict_and_evaluate(model, rows, whisper_hears, tmp_path):
    test = [row for row in rows if row["split"] == "test"][:8]
    loaded = raysearch.load(model)
    given = loaded.predict([row["audio"] for row in test], [CUES[1]] * 8)
    assert whisper_hears == [] and given[0]["transcript"] is None
    made = loaded.predict([row["audio"] for row in test])
    assert made == [result | {"transcript": CUES[1]} for result in given]

    manifest = write_csv(tmp_path / "blank.csv", [row | {"transcript": ""} for row in test])
    for _ in range(2):
        result = workflows.evaluate(model, manifest, out=tmp_path / "out.csv")
    assert len(whisper_hears) == 16 and any("Whisper" in note for note in result["notes"])
    assert [row["prediction"] for row in read_csv(tmp_path / "out.csv")] == [result["label"] for result in made]


def test_each_window_of_a_long_recording_is_transcribed_by_itself(model, whisper_hears):
    (result,) = raysearch.load(model).predict(tone(300, 31), "The whole call.", rate=16000)
    assert len(whisper_hears) == len(result["segments"]) > 20 and result["problem"] is None


def test_it_is_never_run_without_words(model):
    with pytest.raises(UserError, match="words"):
        raysearch.load(model, overrides=["model.modality=unimodal"])


@pytest.mark.thorough
def test_a_trial_starts_from_the_probe_and_both_exports_work_without_raysearch(run, model, rows, tiny, tmp_path):
    tuning = run.probes.second_stage().tuning
    assert (tuning["model.modality"], tuning["model.lm_layers"]) == ("multimodal", run.modalities.lm_layers)
    changes = tiny(train__epochs=1) | {"data.manifest": run.info.spec.data.manifest} | tuning
    (first,) = workflows.train("recommended-cpu", tmp_path / "trial", changes)["evaluations"]
    assert first["wf1"] > 90
    merged = workflows.export(tmp_path / "trial", tmp_path / "merged", merge=True, checkpoint="t000-e01")["folder"]

    clips = [str(shutil.copy(row["audio"], tmp_path)) for row in rows[-4:]]
    transcripts = [row["transcript"] for row in rows[-4:]]
    for clip, transcript in zip(clips, transcripts, strict=True):
        Path(f"{clip}.txt").write_text(transcript)
    command = [sys.executable, without_raysearch.__file__, json.dumps(clips), model, merged]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    for folder, found in json.loads(done.stdout).items():
        expected = raysearch.load(folder).predict(clips, transcripts)
        assert found == [pytest.approx(result["probabilities"], abs=1e-4) for result in expected]


def test_a_probe_that_reads_words_replays(run, tmp_path):
    again = workflows.replay(run.location, run.probes.checkpoints()[0].trial, tmp_path)
    assert again["replay"]["largest_difference"] == pytest.approx(0, abs=0.01)


def test_transcribing_keeps_every_column_and_the_transcripts_that_are_there(models, whisper_hears, tmp_path):
    call = write_wav(tmp_path / "call.wav", np.stack([np.tile(speech(), 2)] * 2, axis=1))
    listed = [
        {
            "audio": call,
            "label": "joy",
            "sex": "f",
            "start": 0,
            "end": 1.5,
            "channel": "right",
            "age": "30",
            "transcript": "",
        },
        {
            "audio": call,
            "label": "joy",
            "sex": "m",
            "start": 1.5,
            "end": 2,
            "channel": "left",
            "age": "",
            "transcript": "Mine.",
        },
    ]
    manifest = write_csv(tmp_path / "in/manifest.csv", listed)
    result = workflows.transcribe(manifest, tmp_path / "new.csv", model=models["composed"]["model.encoder"])
    before = read_manifest(manifest)
    before[0].transcript = CUES[1]
    assert (result["transcribed"], result["kept"], whisper_hears) == (1, 1, [24000])
    after = read_manifest(tmp_path / "new.csv")
    for old, new in zip(before, after, strict=True):
        assert replace(new, id=old.id, audio=old.audio, attributes=old.attributes) == old
        assert Path(new.audio).resolve() == call
        assert (new.attributes["age"], new.attributes["channel"]) == (old.attributes["age"], old.attributes["channel"])


@pytest.mark.thorough
def test_a_real_whisper_transcribes(tmp_path):
    from raysearch.corpus.espeak import Espeak
    from raysearch.corpus.synthetic import EMOTIONS

    (tmp_path / "a.wav").write_bytes(Espeak().speak("Good morning, how are you?", "en-us+m3", EMOTIONS["neutral"]))
    manifest = write_csv(tmp_path / "manifest.csv", [{"audio": "a.wav", "label": "joy", "sex": "m", "language": "en"}])
    workflows.transcribe(manifest, tmp_path / "new.csv", model="openai/whisper-tiny")
    assert "good morning" in read_csv(tmp_path / "new.csv")[0]["transcript"].lower()
