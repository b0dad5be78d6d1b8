"""How well acoustic fingerprints tell a clip that was saved again from another take, on a corpus' train and dev clips.

python -m benchmarks.copies MANIFEST
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from scipy import signal

from raysearch.corpus.audio_fingerprints import MIN_SIMILARITY, fingerprint_of, similarities
from raysearch.corpus.manifest import read_manifest
from raysearch.features.audio import listen
from raysearch.features.samples import SAMPLE_RATE

MAX_SECONDS = 30


def saved_again(samples: np.ndarray, suffix: str, codec: str, rate: int, bit_rate: int = 0) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"copy.{suffix}"
        with av.open(str(path), "w") as media:
            stream = media.add_stream(codec, rate=rate, layout="mono")
            if bit_rate:
                stream.bit_rate = bit_rate
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="flt", layout="mono")
            frame.sample_rate = SAMPLE_RATE
            media.mux(stream.encode(frame))
            media.mux(stream.encode(None))
        return listen(path, MAX_SECONDS).samples


def with_noise(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples + np.random.default_rng(0).normal(0, samples.std() * 10 ** (-decibels / 20), len(samples))


def waveform_correlation(first: str, second: str) -> float:
    """At the best delay. It tells, independently of the fingerprints, whether two files hold one take."""
    a, b = (listen(path, MAX_SECONDS).samples for path in (first, second))
    return float(np.abs(signal.correlate(a, b)).max() / np.linalg.norm(a) / np.linalg.norm(b))


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "WAV at 44.1 kHz, 20 dB quieter": lambda samples: saved_again(samples / 10, "wav", "pcm_s16le", 44100),
    "12 dB louder, and clipped": lambda samples: np.clip(4 * samples, -1, 1),
    "Mu-law at 8 kHz": lambda samples: saved_again(samples, "wav", "pcm_mulaw", 8000),
    "MP3 at 32 kbit/s": lambda samples: saved_again(samples, "mp3", "libmp3lame", 22050, 32000),
    "AAC at 32 kbit/s": lambda samples: saved_again(samples, "m4a", "aac", 16000, 32000),
    "Opus at 12 kbit/s": lambda samples: saved_again(samples, "opus", "libopus", 48000, 12000),
    "A second of silence before it": lambda samples: np.pad(samples, (SAMPLE_RATE, 0)),
    "A tenth cut from each end": lambda samples: samples[len(samples) // 10 : -len(samples) // 10],
    "White noise at 20 dB": lambda samples: with_noise(samples, 20),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--copies", type=int, default=100, help="How many clips are saved again in each way.")
    arguments = parser.parse_args()
    utterances = [utterance for utterance in read_manifest(arguments.manifest) if utterance.split != "test"]

    started = time.process_time()
    fingerprints = [fingerprint_of(listen(utterance.audio, MAX_SECONDS).samples) for utterance in utterances]
    milliseconds = 1000 * (time.process_time() - started) / len(utterances)
    print(f"{len(utterances)} clips, at {milliseconds:.1f} ms of CPU time each, with decoding")

    pairs = np.triu(similarities(fingerprints, fingerprints), 1)
    speakers = np.array([utterance.speaker for utterance in utterances])
    print(f"The most similar clips of two speakers have {pairs[speakers[:, None] != speakers].max():.2f}")
    print(f"The most similar of {math.comb(len(utterances), 2)} pairs, and the correlation of their waveforms:")
    for position in np.argsort(pairs, axis=None)[::-1][:8]:
        row, column = np.unravel_index(position, pairs.shape)
        first, second = utterances[row], utterances[column]
        print(
            f"  {pairs[row, column]:.2f} {waveform_correlation(first.audio, second.audio):.2f} {first.id} {second.id}"
        )

    chosen = np.random.default_rng(0).choice(len(utterances), arguments.copies, replace=False)
    originals = [listen(utterances[index].audio, MAX_SECONDS).samples for index in chosen]
    for name, change in CHANGES.items():
        copies = [fingerprint_of(change(samples)) for samples in originals]
        found = np.diag(similarities(copies, [fingerprints[index] for index in chosen]))
        share = np.mean(found >= MIN_SIMILARITY)
        print(f"{name}: {share:.0%} recognised; least similarity {found.min():.2f}, median {np.median(found):.2f}")


if __name__ == "__main__":
    main()
