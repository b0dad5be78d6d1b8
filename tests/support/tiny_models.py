"""The real model classes, from small random configs, saved as a user's model would be."""

import base64
import json

WORDS = ("anger", "joy", "neutral", "sadness")
_AUDIO = {"num_mel_bins": 128, "d_model": 16, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
# 28 and 44 are sizes that three ranks do not divide.
_TEXT = {
    "hidden_size": 28,
    "intermediate_size": 44,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 14,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
}


def _tokenizer():
    import tokenizers
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"]
    text = [f"{word} {word}" for word in WORDS] + ["Which emotion does the speaker express? Answer with one word"]
    bpe.train_from_iterator(text, vocab_size=400, min_frequency=1, special_tokens=special, show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, pad_token=special[0], eos_token=special[2]
    )


def save_composed(folder):
    import transformers

    decoder = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8, "vocab_size": 8}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = transformers.WhisperConfig(**_AUDIO, **decoder, **tokens, init_std=0.2, begin_suppress_tokens=None)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder / "whisper")
    transformers.WhisperFeatureExtractor(feature_size=128).save_pretrained(folder / "whisper")
    tokenizer = _tokenizer()
    text = transformers.LlamaConfig(
        **_TEXT | {"num_hidden_layers": 3}, vocab_size=len(tokenizer), tie_word_embeddings=True
    )
    transformers.LlamaForCausalLM(text).save_pretrained(folder / "lm")
    tokenizer.save_pretrained(folder / "lm")
    return {"model.backbone": "composed", "model.encoder": str(folder / "whisper"), "model.lm": str(folder / "lm")}


def save_waveform_encoder(folder, kind, **more):
    import transformers

    convolutions = {"conv_dim": (8, 8), "conv_kernel": (40, 16), "conv_stride": (20, 16)}
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(kind, **convolutions, **sizes, **more)
    transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return {"model.encoder": str(folder)}


def save_omni(folder):
    """As it is published: the thinker is a part of a larger model, and the chat template is the processor's."""
    import transformers

    tokenizer = _tokenizer()
    text = _TEXT | {"vocab_size": len(tokenizer), "tie_word_embeddings": False}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [3, 2, 2]}
    thinker = {
        "audio_config": _AUDIO | {"output_dim": 28, "n_window": 10, "initializer_range": 0.2},
        "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 28},
        "text_config": text,
        "vision_start_token_id": 0,
        "audio_token_index": tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    }
    config = transformers.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    transformers.Qwen2_5OmniForConditionalGeneration(config).save_pretrained(folder)
    processor = transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(feature_size=128), tokenizer)
    processor.feature_extractor.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": processor.chat_template}))
    return {"model.backbone": "qwen2.5-omni", "model.name": str(folder)}


def save_qwen2_audio(folder, encoder=(), text=()):
    import transformers

    tokenizer = _tokenizer()
    config = transformers.Qwen2AudioConfig(
        audio_config=_AUDIO | {"initializer_range": 0.2} | dict(encoder),
        text_config=_TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)} | dict(text),
        audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    transformers.Qwen2AudioForConditionalGeneration(config).save_pretrained(folder)
    transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(feature_size=128), tokenizer).save_pretrained(
        folder
    )
    return {"model.backbone": "qwen2-audio", "model.name": str(folder)}


def save_voxtral(folder):
    import transformers
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    folder.mkdir(parents=True, exist_ok=True)
    names = {token["rank"]: token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
    names |= {24: "[AUDIO]", 25: "[BEGIN_AUDIO]", 34: "[TRANSCRIBE]"}
    special = [
        {"rank": rank, "token_str": names.get(rank, f"<SPECIAL_{rank}>"), "is_control": True} for rank in range(40)
    ]
    pieces = [bytes([byte]) for byte in range(256)]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
        for rank, piece in enumerate(pieces)
    ]
    size = len(special) + len(vocab)
    settings = {"pattern": r"\s?\S+|\s+", "num_vocab_tokens": 256, "default_vocab_size": size, "version": "v7"}
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tekken = {
        "config": settings | {"default_num_special_tokens": len(special)},
        "vocab": vocab,
        "special_tokens": special,
        "audio": {
            "sampling_rate": 16000,
            "frame_rate": 12.5,
            "chunk_length_s": 30.0,
            "audio_encoding_config": spectrogram,
        },
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    audio = {
        "num_mel_bins": 128,
        "hidden_size": 16,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.VoxtralConfig(
        audio_config=audio | {"initializer_range": 0.2},
        text_config=_TEXT | {"model_type": "llama", "vocab_size": size},
        audio_token_id=24,
    )
    transformers.VoxtralForConditionalGeneration(config).save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(feature_size=128).to_dict()
    (folder / "preprocessor_config.json").write_text(json.dumps(extractor | {"processor_class": "VoxtralProcessor"}))
    return {"model.backbone": "voxtral", "model.name": str(folder)}


def save_all(folder):
    """The settings that load each backbone."""
    import torch

    torch.manual_seed(0)
    savers = {"composed": save_composed, "qwen2-audio": save_qwen2_audio, "voxtral": save_voxtral}
    saved = {name: save(folder / name) for name, save in savers.items()}
    for kind in ("wav2vec2", "hubert", "wavlm"):
        saved[kind] = saved["composed"] | save_waveform_encoder(folder / kind, kind)
    large = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}  # as the large checkpoints are laid out
    wide = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 32, "initializer_range": 0.1}  # 4 bits go by 64
    return saved | {
        "wav2vec2, large": saved["composed"] | save_waveform_encoder(folder / "large", "wav2vec2", **large),
        "classifier": saved["composed"] | {"model.backbone": "classifier", "model.window_seconds": 1},
        "qwen2.5-omni": save_omni(folder / "omni"),
        "wide": save_qwen2_audio(folder / "wide", text=wide),
    }
