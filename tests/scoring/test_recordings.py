"""What `predict` and `evaluate` make of the audio that people have. The speech is synthetic, unless a test says not."""

import importlib.resources
import io
import itertools
import os
import subprocess
import sys
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import raysearch
from raysearch import workflows
from raysearch.errors import UserError
from raysearch.features import audio
from raysearch.features.samples import wav_bytes
from raysearch.hearing.listener import NO_SPEECH
from raysearch.hearing.segments import FRAME, cut_out, in_frames, segments_of
from raysearch.hearing.speech_detector import SpeechDetector
from raysearch.runs.folder import RunFolder
from raysearch.scoring import answering
from tests.features.test_audio import encode
from tests.support.corpus import SHARED, needs_shared, read_csv, tone, write_csv, write_wav
from tests.support.probe_runs import only_probes
from tests.support.sounds import RATE, WHISPERS, joined, other_sounds, speech, write_spoken_corpus


@pytest.fixture(scope="module")
def export(tiny, tmp_path_factory):
    """A linear head that was trained on synthetic speech, with the default for what is no speech."""
    folder = tmp_path_factory.mktemp("recordings")
    settings = tiny(data__manifest=str(write_spoken_corpus(folder / "corpus")), data__speech_only=True)
    workflows.export(only_probes(settings, folder / "run")[0].location, folder / "model", checkpoint="head")
    return folder / "model"


@pytest.fixture(scope="module")
def model(export):
    return raysearch.load(export)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_detector_gives_the_probabilities_of_sileros_own_model():
    samples, threads = next(in_frames([speech()]))[0].flatten(), torch.get_num_threads()
    upstream = torch.jit.load(str(importlib.resources.files("silero_vad.data") / "silero_vad.jit"))
    torch.set_num_threads(threads)
    expected = upstream.audio_forward(torch.from_numpy(samples)[None], RATE)[0].detach().numpy()
    assert SpeechDetector().silero(samples)[0] == pytest.approx(expected, abs=1e-4)
    assert expected.min() < 0.1 < 0.9 < expected.max()


def test_noise_tones_and_silence_get_no_label_and_say_why(model):
    sounds = [level * sound for seed, level in enumerate((0.9, 0.1, 0.003)) for sound in other_sounds(seed, 2).values()]
    long = other_sounds(3, 40)
    found = model.predict([*sounds, long["white noise"], long["beeps"], np.zeros(RATE), np.zeros(40 * RATE)], rate=RATE)
    assert {(row["label"], row["probabilities"], len(row["segments"])) for row in found} == {(None, None, 0)}
    assert [row["problem"] for row in found] == [NO_SPEECH] * (len(sounds) + 2) + ["silent"] * 2
    assert model.predict(np.zeros(RATE), rate=RATE)[0]["problem"] == "silent"


def test_speech_is_speech_when_whispered_faint_clipped_or_under_noise(model):
    voice = speech()
    noise = other_sounds(0, len(voice) / RATE)
    clips = [*map(speech, WHISPERS), voice / 300, np.clip(30 * voice, -1, 1), voice / 50 + 0.5]
    clips += [voice / 2 + 0.1 * noise[name] for name in ("white noise", "hum", "ringing")]
    assert [row["problem"] for row in model.predict(clips, rate=RATE)] == [None] * len(clips)


def test_a_model_of_other_sounds_hears_them_whole(export):
    any_sound = raysearch.load(export, overrides={"data.speech_only": False})
    short, long, silence = any_sound.predict([tone(), tone(seconds=35), np.zeros(RATE)], rate=RATE)
    assert short["label"] and long["label"] and silence["label"] is None
    assert sum(segment["end"] - segment["start"] for segment in long["segments"]) == pytest.approx(35, abs=0.01)


def test_a_long_recording_is_heard_whole_and_each_part_as_it_is_alone(model):
    clips = [speech(number) for number in range(12)] * 2
    recording, spans = joined(clips, np.zeros(RATE // 2))
    *alone, whole = model.predict([*clips, recording], rate=RATE)
    segments = whole["segments"]
    assert np.array([(segment["start"], segment["end"]) for segment in segments]) == pytest.approx(
        np.array(spans), abs=0.002
    )
    shares, expected = (np.array([list(row["probabilities"].values()) for row in rows]) for rows in (segments, alone))
    assert shares == pytest.approx(expected, abs=0.02) and np.ptp(expected, axis=0).max() > 0.1
    mean = np.average(shares, axis=0, weights=[end - start for start, end in spans])
    assert list(whole["probabilities"].values()) == pytest.approx(mean, abs=1e-3)
    assert (whole["label"], whole["problem"]) == (model.labels[mean.argmax()], None)
    assert [(segment["start"], segment["label"]) for segment in alone[0]["segments"]] == [(0, alone[0]["label"])]
    assert model.predict(recording, rate=RATE, max_seconds=40)[0]["problem"] == "too long (over 40 s)"


def test_speech_is_found_after_a_minute_of_noise_and_between_noisy_pauses(model):
    noise = 0.01 * other_sounds(0, 60)["pink noise"]
    recording, spans = joined([speech(number) for number in range(6)], noise[:RATE])
    (found,) = model.predict(np.concatenate([noise, recording]), rate=RATE)
    times = np.array([(segment["start"], segment["end"]) for segment in found["segments"]])
    errors = np.abs(times - 60 - spans)
    assert errors.max() < 0.5 and np.median(errors) < 0.05  # most edges are where the room ends


@pytest.mark.parametrize("seed", range(20))
def test_segments_hold_all_speech_once_and_none_is_too_long(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(3, random.choice([20, 100, 900]), 30)
    speaking = np.repeat(np.arange(30) % 2 == seed % 2, lengths)
    is_dead = ~speaking & np.repeat(random.random(30) < 0.3, lengths)
    levels, longest = np.repeat(random.normal(0, 9, (len(speaking), 6)), 7, axis=0), (31, 312)[seed % 3 > 0]
    speech_probabilities = speaking * random.uniform(0.3, 1, len(speaking))
    typical = round(longest * random.uniform(0.25, 1))
    spans = segments_of(speech_probabilities, is_dead, levels[: len(speaking)], typical, longest)
    heard = np.bincount(np.concatenate([np.arange(*span) for span in spans]), minlength=len(speaking))
    assert heard.max() == heard[speaking].min() == 1 and max(end - start for start, end in spans) <= longest
    samples = random.random(len(speaking) * FRAME, dtype=np.float32)
    blocks = np.split(samples, np.sort(random.integers(0, len(samples), 40)))
    for (start, end), (first, piece) in zip(spans, cut_out(blocks, spans), strict=True):
        assert first == start * FRAME and np.array_equal(piece, samples[first : end * FRAME])


@pytest.mark.parametrize(("name", "codec", "rate"), [("a.mp3", "libmp3lame", 44100), ("a.ogg", "libopus", 48000)])
def test_a_stream_is_the_samples_of_the_whole(tmp_path, monkeypatch, name, codec, rate):
    monkeypatch.setattr(audio, "_BLOCK_SECONDS", 0.1)
    path = encode(tmp_path / name, codec, rate)
    for seconds, start in ((30, 0), (0.55, 0.2)):
        blocks = [sound.samples for sound in audio.stream(path, seconds, start)]
        assert len(blocks) > 4 and np.array_equal(np.concatenate(blocks), audio.listen(path, seconds, start).samples)


def test_memory_does_not_grow_with_the_recording(model, tmp_path, monkeypatch):
    monkeypatch.setattr(answering, "_HELD_SAMPLES", 20 * RATE)
    minute, peaks = np.resize(joined([speech(0), speech(1)], np.zeros(3 * RATE))[0], 60 * RATE), []
    for minutes in (1, 6):
        path = write_wav(tmp_path / "call.wav", np.tile(minute, minutes))
        tracemalloc.start()
        (found,) = model.predict(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found["segments"][-1]["end"] > 60 * minutes - 4
    assert peaks[1] - peaks[0] < minute.nbytes


@needs_shared
def test_real_shouts_and_faint_voices_are_speech_and_real_clips_are_found_again(export):
    lengths = {"data.window.typical_seconds": 2.5, "data.window.longest_seconds": 4.4}  # CREMA-D's
    model = raysearch.load(export, overrides=lengths)
    names = ("1004_IEO_ANG_HI", "1055_IEO_FEA_HI", "1010_IEO_FEA_HI", "1075_IWL_SAD_XX", "1075_IEO_SAD_HI")
    assert all(row["label"] for row in model.predict([SHARED / f"crema-d/audio/{name}.opus" for name in names]))
    rows = [row for row in read_csv(SHARED / "crema-d/natural.csv") if row["split"] == "dev"][::80]
    clips = [audio.listen(SHARED / "crema-d" / row["audio"], 30).samples for row in rows]
    recording, spans = joined(clips, np.zeros(RATE))
    found = np.array(
        [(segment["start"], segment["end"]) for segment in model.predict(recording, rate=RATE)[0]["segments"]]
    )
    assert sum(np.abs(found - span).max(axis=1).min() < 0.05 for span in spans) >= 0.9 * len(spans)


def test_bytes_and_open_files_are_heard_as_their_paths_are(model, tmp_path):
    (path := tmp_path / "clip.wav").write_bytes(content := wav_bytes(speech()))
    with wave.open(written := io.BytesIO(), "wb") as file:  # which leaves it at its end
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(content[44:])
    with path.open("rb") as opened:
        forms = [content, bytearray(content), memoryview(content), io.BytesIO(content), written, opened]
        expected, *found = model.predict([path, *forms, {"bytes": content, "path": None}])
    assert [row["probabilities"] for row in found] == [pytest.approx(expected["probabilities"], abs=1e-5)] * 7
    assert (found[0]["audio"], found[5]["audio"]) == ("bytes 1", str(path))
    assert model.predict(content)[0]["label"] == model.predict(tmp_path / "CLIP.wav")[0]["label"] == expected["label"]
    bad = model.predict([b"", b"no audio", wav_bytes(speech()[:800])])
    assert [row["problem"].partition(" (")[0] for row in bad] == ["empty", "corrupt", "too short"]
    assert model.predict(content[: len(content) // 2])[0]["problem"].startswith("cut short")
    with path.open() as text, pytest.raises(UserError, match="'rb'"):
        model.predict(text)
    with pytest.raises(UserError, match=r"gone\.wav is missing"):
        model.predict(tmp_path / "gone.wav")


def test_predict_writes_a_table_in_which_names_stay_text(export, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "=1+1.wav", speech())
    write_wav(tmp_path / "007", joined([speech()] * 3, np.zeros(10 * RATE))[0])
    write_wav(tmp_path / (latin := os.fsdecode(b"caf\xe9.wav")), tone())
    short, long, _ = workflows.predict(export, ["=1+1.wav", "007", latin], out="labels.parquet")
    rows = pq.read_table("labels.parquet").to_pylist()
    assert [(row["audio"], row["segment"], row["label"]) for row in rows] == [
        ("=1+1.wav", None, short["label"]),
        ("007", None, long["label"]),
        *(("007", number, segment["label"]) for number, segment in enumerate(long["segments"], 1)),
        ("caf\\udce9.wav", None, None),
    ]
    assert (rows[0]["probability_joy"], rows[-1]["problem"]) == (short["probabilities"]["joy"], NO_SPEECH)
    assert "  10.0 to " in cli("predict", export, "=1+1.wav", "007", "--out", "labels.csv").out
    assert [row["audio"] for row in read_csv("labels.csv")] == ["'=1+1.wav", *["007"] * 4]


def test_out_replaces_only_what_it_wrote_and_is_whole_or_not_at_all(export, manifest, tmp_path, monkeypatch):
    out, listed = tmp_path / "p.csv", manifest.parent / "test/0.wav"

    def evaluate(**options):
        return workflows.evaluate(export, manifest, overrides={"data.speech_only": False}, **{"out": out} | options)

    evaluate()
    out.chmod(0o600)
    evaluate(split="dev")
    assert (len(read_csv(out)), out.stat().st_mode & 0o777) == (101, 0o600)
    (copy := tmp_path / "kept.csv").write_bytes(written := out.read_bytes())
    out.write_bytes(edited := written.replace(b"anger", b"fury", 1))
    for path in (out, copy):
        with pytest.raises(UserError, match="--overwrite"):
            evaluate(out=path)
        with pytest.raises(UserError, match="--overwrite"):
            workflows.predict(export, listed, out=path)
    for place, message in ((copy / "p.csv", "no folder"), ("s3://bucket/p.csv", "local file")):
        with pytest.raises(UserError, match=message):
            evaluate(out=place)
    whole = Path.write_bytes

    def fill_the_disk(path, content):
        if whole(path, content[:100] if path.parent == tmp_path else content) < len(content):
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_the_disk)
        evaluate(overwrite=True)
    assert (out.read_bytes(), copy.read_bytes(), len(list(tmp_path.iterdir()))) == (edited, written, 2)
    evaluate(overwrite=True)
    assert len(read_csv(out)) == 64


def test_evaluate_counts_a_clip_without_speech_as_wrong_and_hears_a_long_one_whole(export, model, tmp_path):
    late = np.concatenate([np.zeros(31 * RATE), joined([speech(1)] * 2, np.zeros(RATE))[0]])
    long = joined([speech(2), speech(3)], np.zeros(20 * RATE))[0]
    sounds = [speech(), np.zeros(RATE), late, other_sounds(0, 1)["white noise"], long, tone(), speech(4), speech(5)]
    paths = [write_wav(tmp_path / f"{number}.wav", sound) for number, sound in enumerate(sounds)]
    answers = [row["label"] or "" for row in model.predict(paths)]
    rows = [
        {"audio": path, "label": answer or "joy", "gender": gender}
        for path, answer, gender in zip(paths, answers, itertools.cycle(["female", "male"]))
    ]
    found = workflows.evaluate(export, write_csv(tmp_path / "m.csv", rows), out=tmp_path / "p.csv")
    assert (found["count"], found["acc"], found["turned_away"]) == (8, 62.5, {"male": 3})
    assert [row["prediction"] for row in read_csv(tmp_path / "p.csv")] == answers
    assert "count as wrong (3 male)" in (notes := " ".join(found["notes"])) and "2 recording(s)" in notes
    assert "left out" not in notes and "cut to" not in notes
    assert workflows.metrics(tmp_path / "p.csv")["acc"] == 62.5


def test_evaluate_of_a_run_never_passes_its_training_clips_off_as_a_test(tiny, spec_path, manifest, tmp_path):
    rows = [row | {"audio": manifest.parent / row["audio"], "split": ""} for row in read_csv(manifest)]
    plain = write_csv(tmp_path / "plain.csv", rows)
    settings = tiny(data__manifest=str(plain), train__epochs=1, search__gap="equal_opportunity")
    workflows.train(spec_path, tmp_path / "run", settings)
    run = RunFolder.open(tmp_path / "run")
    paths = {split: [u.audio for u in run.utterances if u.split == split] for split in ("train", "dev", "test")}

    def scored(table, **options):
        found = workflows.evaluate(run.location, table, checkpoint="t000-e01", out=tmp_path / "p.csv", **options)
        assert found["gap"] == found["equal_opportunity"]
        return found["split"], [row["id"] for row in read_csv(tmp_path / "p.csv")], " ".join(found["notes"])

    assert scored(plain, split="dev")[:2] == ("dev", paths["dev"]) and not run.test.uses()
    assert scored(plain)[:2] == ("test", paths["test"]) and len(run.test.uses()) == 1
    assert scored(write_csv(tmp_path / "t.csv", [row | {"split": "test"} for row in rows]))[1] == paths["test"]
    other = workflows.evaluate(run.location, plain, checkpoint="t000-e01", gap="avg_gap", class_mix="equal")
    assert other["gap"] == other["avg_gap"] and other["class_mix"] == "equal"
    split, ids, notes = scored(plain, split="all")
    assert (split, len(ids), "flatters" in notes) == ("all", len(rows), True)
    (copy := tmp_path / "copy.wav").write_bytes(Path(paths["train"][0]).read_bytes())
    learnt, new = rows[0] | {"audio": copy}, rows[0] | {"audio": write_wav(tmp_path / "new.wav")}
    assert scored(write_csv(tmp_path / "mixed.csv", [learnt, new]))[:2] == ("unseen", [str(new["audio"])])
    with pytest.raises(UserError, match="--split all"):
        scored(write_csv(tmp_path / "learnt.csv", [learnt]))


@pytest.mark.thorough
def test_an_exported_head_imports_neither_a_language_model_nor_peft_and_leaves_the_threads_alone(export):
    script = f"""
import sys, torch, raysearch
torch.set_num_threads(2)
raysearch.load({str(export)!r}).predict([0.1] * 16000, rate=16000)
print(torch.get_num_threads(), [n for n in sys.modules if n in ("peft", "deepspeed", "ray") or "modeling_llama" in n])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "2 []"
