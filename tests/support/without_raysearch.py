"""Exports, used with transformers alone. As a script it prints each one's probabilities for each clip.

python without_raysearch.py CLIPS_JSON FOLDER...
"""

import base64
import json
import sys
import wave
from pathlib import Path


def plain_processor(folder):
    """Qwen2.5-Omni's own needs torchvision. For audio it does what Qwen2-Audio's does."""
    import transformers

    if "omni" not in transformers.AutoConfig.from_pretrained(folder).model_type:
        return transformers.AutoProcessor.from_pretrained(folder)
    parts = (
        kind.from_pretrained(folder) for kind in (transformers.WhisperFeatureExtractor, transformers.AutoTokenizer)
    )
    return transformers.Qwen2AudioProcessor(*parts)


def probabilities(folder, clips):
    import numpy as np
    import transformers

    task = json.loads(Path(folder, "raysearch.json").read_text())
    backbone, sounds = task["spec"]["model"]["backbone"], []
    for clip in clips:
        with wave.open(clip) as file:
            sounds.append(np.frombuffer(file.readframes(10**6), "<i2").astype("float32") / 32768)
    card = Path(folder, "README.md").read_text()
    if "transcripts=" in card:  # it reads words, which lie beside each clip, and its card shows how to give them
        code = card.partition("```python")[2].partition("```")[0].replace('"THIS_FOLDER"', repr(folder))
        found = []
        for clip, sound in zip(clips, sounds, strict=True):
            names = {"transformers": transformers, "samples": sound, "transcript": Path(f"{clip}.txt").read_text()}
            exec(code, names)
            found.append(dict(zip(task["labels"], names["probabilities"][0].tolist(), strict=True)))
        return found
    if backbone in ("composed", "classifier", "probe"):
        has_code = "trust_remote_code=True" in Path(folder, "README.md").read_text()  # as its card says
        pipeline = transformers.pipeline("audio-classification", folder, trust_remote_code=has_code)
        return [{row["label"]: row["score"] for row in pipeline(sound)} for sound in sounds]
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    (model, loading), processor, found = (
        kind.from_pretrained(folder, output_loading_info=True),
        plain_processor(folder),
        [],
    )
    assert not loading["missing_keys"]
    for clip, sound in zip(clips, sounds, strict=True):
        audio = {"type": "audio", "base64": base64.b64encode(Path(clip).read_bytes()).decode()}
        turns = [{"role": "user", "content": [audio, {"type": "text", "text": task["question"]}]}]
        if backbone == "voxtral":
            inputs = processor.apply_chat_template(turns)
        else:
            text = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
            inputs = processor(text=text, audio=sound, sampling_rate=16000, return_tensors="pt")
        shares = model(**inputs).logits[0, -1, task["answer_token_ids"]].softmax(0).tolist()
        found.append(dict(zip(task["labels"], shares, strict=True)))
    return found


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(("raysearch", "peft", "bitsandbytes")))  # as if they were not installed
    print(json.dumps({folder: probabilities(folder, json.loads(sys.argv[1])) for folder in sys.argv[2:]}))
