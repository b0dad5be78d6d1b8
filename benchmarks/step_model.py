"""The model and the corpus of `step.py`: Qwen2-Audio's own classes with random weights, and clips as long as MELD's."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import wavfile

from raysearch.corpus.utterances import Utterance
from raysearch.features.samples import SAMPLE_RATE, digest, wav_bytes

LABELS = ("anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise")
# (width, heads, feed-forward width) and layers. Scaled, the parts keep their shares of the 8.4 billion parameters:
# 77% in the decoder's layers, 15% in the two vocabulary tables and 8% in the encoder.
SIZES = {
    "scaled": {"lm": (512, 4, 1376), "encoder": (160, 2, 640), "layers": 8, "vocabulary": 4876},
    "full": {"lm": (4096, 32, 11008), "encoder": (1280, 20, 5120), "layers": 32, "vocabulary": 156032},
}
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"]
# So that each word of the prompt is one token, as it is in Qwen's own vocabulary.
_WORDS = [
    *("system", "user", "assistant", "You are a helpful assistant.", "Audio 1:", *LABELS),
    f"Which emotion does the speaker express? Answer with one word: {', '.join(LABELS)}.",
]


def save_configuration(folder: Path, size: str) -> Any:
    """Save all of a model's files but its weights, and return its configuration."""
    import tokenizers
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(_WORDS, vocab_size=1000, min_frequency=1, special_tokens=_SPECIAL, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, pad_token=_SPECIAL[0], eos_token=_SPECIAL[2]
    )
    shape = SIZES[size]
    encoder = dict(zip(("d_model", "encoder_attention_heads", "encoder_ffn_dim"), shape["encoder"], strict=True))
    text = dict(zip(("hidden_size", "num_attention_heads", "intermediate_size"), shape["lm"], strict=True))
    text |= {"num_key_value_heads": text["num_attention_heads"], "num_hidden_layers": shape["layers"]}
    config = transformers.Qwen2AudioConfig(
        audio_config=encoder | {"num_mel_bins": 128, "encoder_layers": shape["layers"]},
        text_config=text | {"model_type": "qwen2", "vocab_size": shape["vocabulary"]},
        audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    config.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(feature_size=128)
    transformers.Qwen2AudioProcessor(extractor, tokenizer).save_pretrained(folder)
    return config


def save_model(folder: Path, size: str, device: str, dtype: str) -> None:
    import torch
    import transformers

    config = save_configuration(folder, size)
    torch.manual_seed(0)
    with torch.device(device):
        transformers.Qwen2AudioForConditionalGeneration(config).to(getattr(torch, dtype)).save_pretrained(folder)


def clip_seconds(count: int) -> np.ndarray:
    """Evenly spaced quantiles of a log-normal distribution with a mean of 3 s and 1% over 12 s, in random order."""
    from scipy.stats import lognorm

    sigma = 0.702
    seconds = lognorm.ppf((np.arange(count) + 0.5) / count, sigma, scale=3 * np.exp(-(sigma**2) / 2))
    return np.random.default_rng(0).permutation(seconds)


def write_corpus(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    with (folder / "manifest.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["audio", "label", "gender", "split"])
        for number, seconds in enumerate(clip_seconds(count)):
            noise = 0.1 * random.standard_normal(int(seconds * SAMPLE_RATE))
            (folder / f"{number}.wav").write_bytes(wav_bytes(noise))
            rows.writerow(
                [f"{number}.wav", LABELS[number % len(LABELS)], "FM"[number % 2], ("train", "dev")[number // 2 % 2]]
            )


def samples_of(utterance: Utterance) -> np.ndarray:
    return wavfile.read(utterance.audio)[1].astype(np.float32) / 32768


def read_corpus(folder: Path) -> list[Utterance]:
    with (folder / "manifest.csv").open(newline="") as file:
        listed = [
            Utterance(row["audio"], **row | {"audio": str(folder / row["audio"])}) for row in csv.DictReader(file)
        ]
    for utterance, samples in zip(listed, map(samples_of, listed), strict=True):
        utterance.digest, utterance.seconds = digest(samples), len(samples) / SAMPLE_RATE
    return listed
