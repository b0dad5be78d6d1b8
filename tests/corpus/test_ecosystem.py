"""Corpora as toolkits and hubs store them. Each must give the clips that the plain form does."""

import gzip
import json
import shutil
import struct

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.manifest import read_corpus, read_manifest
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features import audio
from raysearch.features.decoded import read_clip
from raysearch.features.samples import digest
from raysearch.runs import upgrade
from tests.support.corpus import tone, write_csv, write_wav
from tests.support.messages import mentions

PITCHES, LABELS = (300, 500, 700), ("anger", "joy", "sadness")
PLACES = [(2.0 * n, 2.0 * n + 1.5) for n in range(3)]


def encoded(path, samples, codec, rate=16000, **metadata):
    with av.open(str(path), "w") as media:
        media.metadata.update(metadata)
        stream = media.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
        frame.sample_rate = 16000
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.fixture
def recording(tmp_path):
    samples = np.concatenate([np.pad(tone(hertz, 1.5), (0, 8000)) for hertz in PITCHES])
    write_wav(tmp_path / "long.wav", samples)
    return samples


def heard(path, **data):
    """Each utterance's label, pitch and length."""
    found = []
    for clip in inspect_clips(read_manifest(path, Data(**data)), Data()):
        samples = read_clip(clip.utterance)
        assert np.abs(samples[-400:]).max() > 0.2 < np.abs(samples[:400]).max(), "it is not the stretch of the tone"
        found.append((clip.utterance.label, round(np.abs(np.fft.rfft(samples)).argmax() / 15) * 10, len(samples)))
    return found


EXPECTED = [(label, hertz, 24000) for label, hertz in zip(LABELS, PITCHES, strict=True)]
SPELLINGS = {
    "plain": lambda a, z: {"audio": "long.wav", "start": a, "end": z},
    "nemo": lambda a, z: {"audio_filepath": "long.wav", "offset": a, "duration": z - a},
    "audformat": lambda a, z: {"file": "long.wav", "start": f"0 days 00:00:0{a}", "end": f"0 days 00:00:0{z}"},
    "emobox": lambda a, z: {"wav": "long.wav", "start_time": a, "end_time": z, "length": 99},
    "milliseconds": lambda a, z: {"audio": "long.wav", "start_ms": 1000 * a, "end_ms": 1000 * z},
    "exponents": lambda a, z: {"audio": "long.wav", "start": f"{a:.2E}", "end": f"{z:e}"},
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_segments_in_each_spelling(tmp_path, recording, name):
    rows = [SPELLINGS[name](*at) | {"label": label, "gender": "f"} for at, label in zip(PLACES, LABELS, strict=True)]
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "m.jsonl.gz").write_bytes(packed := gzip.compress((tmp_path / "m.jsonl").read_bytes()))
    assert heard(tmp_path / "m.jsonl") == heard(tmp_path / "m.jsonl.gz") == EXPECTED
    (tmp_path / "m.jsonl.gz").write_bytes(packed[:-9])
    with pytest.raises(UserError, match=r"m\.jsonl\.gz.*gzip"):
        heard(tmp_path / "m.jsonl.gz")


def test_a_segment_with_an_end_and_no_start_is_refused(tmp_path):
    rows = [{"audio": "long.wav", "start": start, "end": 3, "label": "joy", "gender": "f"} for start in (1, "")]
    with pytest.raises(UserError, match=r"line 3:.*start"):
        read_manifest(write_csv(tmp_path / "m.csv", rows))


def test_a_stray_full_stop_or_padding_makes_no_new_language_or_label(tmp_path):
    (tmp_path / "m.jsonl").write_text(json.dumps({"audio": "a", "label": "joy\0", "gender": "f", "language": "en."}))
    assert [(u.label, u.language) for u in read_manifest(tmp_path / "m.jsonl")] == [("joy", "en")]


@pytest.mark.parametrize(
    ("name", "codec", "rate"), [("a.flac", "flac", 44100), ("a.mp3", "mp3", 44100), ("a.webm", "libopus", 48000)]
)
def test_a_segment_of_a_compressed_recording_starts_where_it_should(tmp_path, recording, name, codec, rate):
    encoded(tmp_path / name, recording, codec, rate)
    rows = [
        {"audio": name, "start": a, "end": z, "label": label, "gender": "f"}
        for (a, z), label in zip(PLACES, LABELS, strict=True)
    ]
    assert heard(write_csv(tmp_path / "m.csv", rows)) == EXPECTED


def test_a_data_folder_of_kaldi(tmp_path, recording):
    files = {
        "wav.scp": [f"rec {tmp_path / 'long.wav'}"],
        "segments": [f"u{n} rec {a} {z}" for n, (a, z) in enumerate(PLACES)],
        "utt2emo": [f"u{n} {label}" for n, label in enumerate(LABELS)],
        "utt2spk": [f"u{n} s{n % 2}" for n in range(3)],
        "spk2gender": ["s0 f", "s1 m"],
    }
    (tmp_path / "train").mkdir()
    for name, lines in files.items():
        (tmp_path / "train" / name).write_text("\n".join(lines))
    assert heard(tmp_path / "train") == EXPECTED
    assert [(u.gender, u.split) for u in read_manifest(tmp_path)][:2] == [("female", "train"), ("male", "train")]


def test_times_that_are_not_understood_or_not_in_the_recording_are_never_ignored(tmp_path, recording):
    row = {"audio": "long.wav", "label": "joy", "gender": "f"}
    for times in ({"start": 0, "stop": 24000}, {"start_sample": 0, "end_sample": 24000}):
        with pytest.raises(UserError, match=r"--set data\.columns\.\w+=null"):
            read_manifest(write_csv(tmp_path / "m.csv", [row | times]))
    assert read_manifest(tmp_path / "m.csv", Data(columns={"start_sample": None, "end_sample": None}))[0].end is None
    result = workflows.check(write_csv(tmp_path / "m.csv", [row | {"start": 600, "end": 602}]))
    assert {"outside", "too_many_unusable"} <= {problem["kind"] for problem in result["problems"]}


@pytest.fixture
def clips(tmp_path):
    return [write_wav(tmp_path / f"clips/{n}.wav", tone(hertz, 1.5)) for n, hertz in enumerate(PITCHES)]


def hub_dataset(folder, clips):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": LABELS[::-1]}}}}
    (folder / "data").mkdir(parents=True)
    for number, (split, clip) in enumerate(zip(("test", "train", "validation"), clips, strict=True)):
        row = {"audio": [{"bytes": clip.read_bytes(), "path": "same.wav"}], "label": [2 - number], "gender": ["f"]}
        table = pa.table(row, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, folder / f"data/{split}-00000-of-00001.parquet")
    return folder


def test_a_hub_dataset_by_its_folder_one_file_or_its_name(tmp_path, clips, monkeypatch):
    folder = hub_dataset(tmp_path / "hub/datasets--lab--moods/snapshots" / ("a" * 40), clips)
    assert heard(folder) == EXPECTED and [u.split for u in read_manifest(folder)] == ["test", "train", "dev"]
    assert [u.split for u in read_manifest(folder / "data/train-00000-of-00001.parquet")] == ["train"]
    (folder.parents[1] / "refs").mkdir()
    (folder.parents[1] / "refs/main").write_text(folder.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert workflows.check("hf://datasets/lab/moods")["labels"] == dict.fromkeys(LABELS, 1)
    older = hub_dataset(folder.with_name("b" * 40), clips)
    (older / "data/test-00000-of-00001.parquet").unlink()
    (folder.parents[1] / "refs/v1").write_text(older.name)
    for name in ("hf://datasets/lab/moods@v1", f"hf://datasets/lab/moods@{older.name}/data"):
        assert sum(workflows.check(name)["labels"].values()) == 2


def test_an_audiofolder(tmp_path, clips):
    for split, clip, label in zip(("test", "train", "validation"), clips, LABELS, strict=True):
        write_csv(tmp_path / f"set/{split}/metadata.csv", [{"file_name": "a.wav", "label": label, "gender": "f"}])
        shutil.copy(clip, tmp_path / f"set/{split}/a.wav")
    assert heard(tmp_path / "set") == EXPECTED


def test_speechbrains_json_needs_no_gender_when_the_group_is_another(tmp_path, clips):
    rows = {
        f"u{n}": {"wav": f"{{data_root}}/clips/{n}.wav", "emo": label, "age": "old"} for n, label in enumerate(LABELS)
    }
    (tmp_path / "train.json").write_text(json.dumps(rows, indent=2))
    assert heard(tmp_path / "train.json", group="age") == EXPECTED
    with pytest.raises(UserError, match=r"train\.json.*gender"):
        read_manifest(tmp_path / "train.json")


def test_common_voices_table_keeps_its_quotes_and_its_declined_genders_are_unknown(tmp_path, clips):
    said, genders = (
        ['"Wait, she said.', '"Go"', 'Then "stop"'],
        ["female_feminine", "do_not_wish_to_say", "male_masculine"],
    )
    rows = [f"c{n}\t{n}.wav\t{said[n]}\t{genders[n]}\t{LABELS[n]}" for n in range(3)]
    (tmp_path / "train.tsv").write_text("\n".join(["client_id\tpath\tsentence\tgender\temotion", *rows]))
    found = [(u.transcript, u.gender, u.speaker) for u in read_manifest(tmp_path / "train.tsv")]
    assert found == list(zip(said, ("female", "", "male"), ("c0", "c1", "c2"), strict=True))
    assert heard(tmp_path / "train.tsv") == EXPECTED


def test_check_says_what_it_took_for_what_and_every_fallback(tmp_path, clips, cli):
    rows = [
        {"FileName": f"/Users/x/clips/{n}.wav", "EmoClass": code, "Who": "f", "Note": "", "Split_Set": split}
        for n, (code, split) in enumerate(zip("AXS", ("Train", "Development", "Test1"), strict=True))
    ]
    rows.append(rows[0] | {"EmoClass": "S"})
    result = cli("check", write_csv(tmp_path / "m.csv", rows), "--column", "gender=Who").out
    assert "audio from FileName, label from EmoClass, gender from Who, split from Split_Set. Not used: Note." in result
    for words in (
        "ends of their paths",
        "names no speakers",
        "mark for no agreement",
        "same audio has different labels",
    ):
        assert words in result


def test_splits_are_drawn_over_all_manifests_for_the_group_in_use(tmp_path):
    rows = [
        {"audio": f"{n}.wav", "label": "a", "speaker": n % 12, "age": ("old", "young")[n % 12 > 2]} for n in range(96)
    ]
    paths = [str(write_csv(tmp_path / f"{half}.csv", rows[48 * half :][:40])) for half in (0, 1)]
    found = read_corpus(Data(manifest=paths, group="age", split_shares={"dev": 0.3, "test": 0.1}))
    assert len({(u.speaker, u.split) for u in found}) == 12 and len({(u.value("age"), u.split) for u in found}) == 6
    young = [len({u.speaker for u in found if (u.split, u.value("age")) == (s, "young")}) for s in ("dev", "test")]
    assert young == [3, 1]


def test_odd_audio_gives_the_plain_samples(tmp_path):
    plain = audio.listen(write_wav(tmp_path / "plain.wav", tone()), 30).samples
    tagged = encoded(tmp_path / "tagged.wav", plain, "pcm_f32le", title="Grxxe")
    tagged.write_bytes(tagged.read_bytes().replace(b"Grxxe", "Grüße".encode("latin-1")))
    loud = audio.listen(encoded(tmp_path / "loud.wav", plain * 32768, "pcm_f32le"), 30)
    header = "NIST_1A\n   1024\nsample_rate -i 16000\nchannel_count -i 1\nsample_n_bytes -i 2\n"
    header += f"sample_count -i {len(plain)}\nsample_byte_format -s2 01\nend_head\n"
    (tmp_path / "a.sph").write_bytes(
        header.encode().ljust(1024) + struct.pack(f"<{len(plain)}h", *(plain * 32768).astype(int))
    )
    for samples in (audio.listen(tagged, 30).samples, loud.samples, audio.listen(tmp_path / "a.sph", 30).samples):
        np.testing.assert_array_equal(samples, plain)
    assert loud.is_rescaled


def test_a_few_bad_packets_do_not_condemn_a_clip(tmp_path):
    path = encoded(tmp_path / "a.mp3", tone(seconds=1.5), "mp3")
    path.write_bytes(path.read_bytes() + b"junk" * 50)
    sound = audio.listen(path, 30)
    assert sound.bad_packets and len(sound.samples) == pytest.approx(24000, abs=1200)


def test_the_downmix_has_no_jump_and_a_stored_runs_clip_is_still_read(tmp_path):
    def mixed(side, **options):
        path = write_wav(tmp_path / f"{side}.wav", np.outer(tone(), [side, side, 1, side, side]))
        return path, audio.listen(path, 30, **options).samples

    assert mixed(0.11)[1].std() == pytest.approx(mixed(0.09)[1].std(), rel=0.06)
    path, now = mixed(0.11)
    released = mixed(0.11, mix=lambda channels: channels[:, channels.any(axis=0)].mean(axis=1))[
        1
    ]  # faint channels counted in full
    assert digest(released) != digest(now)
    (stored,) = upgrade.utterances([Utterance("", str(path), "", digest=digest(released), seconds=0.4)], reader=1)
    np.testing.assert_array_equal(read_clip(stored), released)


def test_predictions_in_another_spelling_are_named_with_their_remedy(tmp_path, cli):
    rows = [{"label": a, "prediction": b, "gender": g} for a, b in (("joy", "happy"), ("neutral",) * 2) for g in "fm"]
    path = write_csv(tmp_path / "p.csv", [*rows, rows[0] | {"prediction": "pass"}])
    assert cli("metrics", path).is_refusal_of("happy (2)", "pass (1)", "--map happy=joy")
    result = cli("metrics", path, "--map", "happy=joy", "--json").json
    assert result["acc"] == 80 and "pass (1)" in result["notes"][0]
    assert "Mean" not in cli("metrics", path, "--map", "happy=joy").out


def test_people_who_declined_to_give_a_gender_are_counted_and_are_no_group(tmp_path, cli):
    rows = [{"label": label, "prediction": label, "gender": g} for label in ("joy", "anger") for g in "fm"]
    rows.append({"label": "joy", "prediction": "anger", "gender": "do_not_wish_to_say"})
    result = cli("metrics", write_csv(tmp_path / "p.csv", rows), "--json").json
    assert (result["acc"], result["avg_gap"]) == (80, 0)
    assert mentions(result["notes"][0], 1, "gender")
