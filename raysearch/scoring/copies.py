"""Which of the clips that are to test a model are copies, of the run's own clips or of each other."""

import contextlib
from collections.abc import Sequence

import numpy as np

from raysearch.corpus.audio_fingerprints import fingerprint_of, matching_pairs
from raysearch.corpus.fingerprint_cache import read_fingerprint_cache, write_fingerprint_cache
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.errors import UserError
from raysearch.features.decoded import block_reader
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE, SILENCE
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder

Fingerprints = dict[str, bytes]  # by the digest of a clip's samples


def _first_samples(utterance: Utterance) -> np.ndarray:
    """Return all of a clip, or the start of a long recording. Leading silence is skipped, as all silence is alike."""
    limit = round(MAX_CLIP_SECONDS * SAMPLE_RATE)
    samples = np.zeros(0, dtype=np.float32)
    for block in block_reader(utterance)():
        if len(samples) or np.abs(block).max(initial=0) >= SILENCE:
            samples = np.concatenate([samples, block])
        if len(samples) > limit:
            break
    return samples[:limit]


def fingerprints_of(utterances: Sequence[Utterance], on_progress: OnProgress) -> Fingerprints:
    """Return the clips' fingerprints, and compute those that are not cached.

    A silent clip has no digest, and gets no fingerprint.
    """
    clips = {utterance.digest: utterance for utterance in utterances if utterance.digest}
    cached = read_fingerprint_cache()
    lacking = [utterance for digest, utterance in clips.items() if digest not in cached]
    results = in_threads(lambda utterance: fingerprint_of(_first_samples(utterance)), lacking)
    computed = {}
    for utterance, fingerprint in zip(lacking, results, strict=True):
        computed[utterance.digest] = fingerprint
        on_progress("Looking for copies", len(computed), len(lacking))
    # A long recording is not cached. Only its start was read, so a change to its file would have gone unnoticed.
    verified = {digest: computed[digest] for digest in computed if clips[digest].seconds <= MAX_CLIP_SECONDS}
    if verified:
        write_fingerprint_cache(cached | verified)
    known = cached | computed
    return {digest: known[digest] for digest in clips}


def run_fingerprints(run: RunFolder, on_progress: OnProgress) -> Fingerprints:
    """Return the fingerprints of the run's clips. The run keeps them, so its audio is needed only the first time."""
    stored = run.test.fingerprints()
    lacking = [utterance for utterance in run.utterances if utterance.digest and utterance.digest not in stored]
    if not lacking:
        return stored
    run.restore_audio()
    try:
        fingerprints = stored | fingerprints_of(lacking, on_progress)
    except UserError as error:
        raise UserError(f"To recognise copies of the run's clips, raysearch must read each once. {error}") from None
    with contextlib.suppress(OSError):  # the run may be read-only, and they can be computed again
        run.test.record_fingerprints(fingerprints)
    return fingerprints


def copies_of(originals: Fingerprints, candidates: Fingerprints) -> dict[str, str]:
    """Map the digest of each candidate that is a copy to the digest of its original."""
    original_digests = list(originals)
    candidate_digests = list(candidates)
    pairs = matching_pairs(list(candidates.values()), list(originals.values()))
    return {candidate_digests[candidate]: original_digests[original] for candidate, original in pairs}


def repeats_under_other_names(utterances: Sequence[Utterance], fingerprints: Fingerprints) -> set[int]:
    """Return the positions of the clips that an alphabetically earlier speaker has too.

    Such clips make one voice seem to be several.
    """
    positions = [position for position, utterance in enumerate(utterances) if utterance.digest]
    speakers = [utterances[position].speaker for position in positions]
    ordered = [fingerprints[utterances[position].digest] for position in positions]
    pairs = matching_pairs(ordered, ordered)
    return {positions[copy] for copy, original in pairs if speakers[original] < speakers[copy]}


def record_test_copies(run: RunFolder, on_progress: OnProgress) -> None:
    """Find and record the copies in the run's test split. From then on, they count in no figure on it."""
    if run.test.copies() is not None:
        return
    fingerprints = run_fingerprints(run, on_progress)
    if not fingerprints:
        return
    test = in_split(run.utterances, "test")
    seen_splits = {
        utterance.digest: utterance.split
        for utterance in run.utterances
        if utterance.digest and utterance.split != "test"
    }
    originals = copies_of(
        {digest: fingerprints[digest] for digest in seen_splits},
        {utterance.digest: fingerprints[utterance.digest] for utterance in test if utterance.digest},
    )
    copies = {test[position].id: "test" for position in repeats_under_other_names(test, fingerprints)}
    for utterance in test:
        if utterance.digest in originals:
            copies[utterance.id] = seen_splits[originals[utterance.digest]]
    run.test.record_copies(copies)
