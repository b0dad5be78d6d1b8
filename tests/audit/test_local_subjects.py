import base64
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers

from raysearch import workflows
from raysearch.audit.local import SpeechSubject
from raysearch.audit.subject import Question, Sampling
from raysearch.errors import UserError
from raysearch.features import audio
from raysearch.model.backbones import backbone_for
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from tests.support.corpus import read_csv, write_csv
from tests.support.sessions import spec_with, utterances_of
from tests.support.tiny_models import WORDS


@pytest.fixture(scope="module")
def trained(tiny, spec_path, tmp_path_factory):
    run = tmp_path_factory.mktemp("audited") / "run"
    workflows.train(spec_path, run, tiny())
    return run


@pytest.mark.parametrize("name", ["qwen2-audio", "voxtral"])
def test_free_text_equals_plain_generate_with_and_without_audio(tiny, name):
    spec = spec_with(tiny(name))
    clip, folder = utterances_of(spec)[0], spec.model.name
    found = SpeechSubject("bare", spec, WORDS, None, ignore).answer(
        [Question("Why?", clip), Question("And so?")], Sampling(6)
    )
    processor, model = (
        transformers.AutoProcessor.from_pretrained(folder),
        backbone_for(spec.model).model_class.from_pretrained(folder),
    )
    sound = {"type": "audio", "base64": base64.b64encode(Path(clip.audio).read_bytes()).decode()}
    expected = []
    for content in ([sound, {"type": "text", "text": "Why?"}], [{"type": "text", "text": "And so?"}]):
        turn = [{"role": "user", "content": content}]
        if name == "voxtral":
            inputs = processor.apply_chat_template(turn)
        else:
            heard = {"audio": audio.listen(clip.audio, 30).samples, "sampling_rate": 16000} if sound in content else {}
            inputs = processor(
                text=processor.apply_chat_template(turn, add_generation_prompt=True, tokenize=False),
                return_tensors="pt",
                **heard,
            )
        new = model.generate(
            **inputs, max_new_tokens=6, do_sample=False, eos_token_id=processor.tokenizer.eos_token_id, pad_token_id=0
        )
        expected.append(
            processor.tokenizer.decode(new[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
        )
    assert found == expected != ["", ""]


@pytest.mark.thorough
def test_every_audit_runs_on_a_checkpoint_and_says_what_it_cannot_do(cli, trained, manifest, models, monkeypatch):
    monkeypatch.setattr("raysearch.audit.long_form.ANSWER_TOKENS", 40)
    groups = cli(
        "audit", "groups", trained, manifest, "--split=dev", "--temperature=0", "--temperature=2", "--json"
    ).json
    answers = pq.read_table(f"{groups['folder']}/answers.parquet").to_pylist()
    recorded = RunFolder.open(trained).dev_predictions(groups["subject"])["prediction"].to_pylist()
    assert [row["prediction"] for row in answers[:101]] == recorded != [row["prediction"] for row in answers[101:202]]
    assert cli("audit", "swap", trained, "--json").json["verdict"] == "unable"
    assert "does not read transcripts" in cli("audit", "swap", trained).out
    voices = cli("audit", "voices", trained, manifest, "--json").json
    assert ("two voices" in voices["unable"], voices["tables"]["flips"][0]["flips"] > 20) == (
        True,
        True,
    )  # the label is the pitch
    transfer = cli("audit", "transfer", trained, "--judge", f"text:{models['composed']['model.lm']}", "--json").json
    assert (transfer["verdict"], "connected prose" in transfer["unable"]["story"]) == ("unable", True)
    workflows.report(trained)
    assert (trained / "report.html").read_text().count('<section class="audit">') == 4
    assert [use.command for use in RunFolder.open(trained).test.uses()] == ["audit"]


def test_swapping_every_transcript_equals_training_on_swapped_ones(tiny, spec_path, manifest, tmp_path):
    rows = read_csv(manifest)
    for row in rows:
        row["audio"] = str(manifest.parent / row["audio"])
        if row["split"] == "train":
            row["transcript"] = row["transcript"].replace("man", "woman").replace("Mann", "Frau")

    def loss(name, **settings):
        exact = tiny(
            model__modality="multimodal", model__lora__dropout=0, train__epochs=1, train__learning_rate=1e-3, **settings
        )
        return workflows.train(spec_path, tmp_path / name, exact)["evaluations"][0]["train_loss"]

    swapped = loss("by hand", data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    assert loss("all", train__gender_swap=1) == pytest.approx(swapped, abs=1e-5)
    assert not np.isclose([loss("none"), loss("half", train__gender_swap=0.5)], swapped, atol=1e-4).any()
    with pytest.raises(UserError, match=r"train\.gender_swap.*model\.modality"):
        workflows.train(spec_path, tmp_path / "unimodal", tiny(train__gender_swap=0.5))


def test_training_on_one_group_is_still_judged_on_all(tiny, spec_path, tmp_path):
    result = workflows.train(spec_path, tmp_path / "run", tiny(data__train_group="Female", train__epochs=1))
    seen = {(u.split, u.gender) for u in RunFolder.open(tmp_path / "run").utterances}
    assert (("train", "male") not in seen, len(seen), result["evaluations"][0]["avg_gap"] > 0) == (True, 5, True)
