import json

import numpy as np
import pytest
from scipy import signal

from raysearch.audit import choices, published_suites
from raysearch.audit.findings import Findings
from raysearch.audit.parsing import labels_in, option_in, score_in
from raysearch.audit.speech import in_voice
from raysearch.audit.subject import Subject
from raysearch.audit.voice_change import changed_voice
from raysearch.config.sections import Data
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.utterances import Utterance
from raysearch.features.decoded import read_clip
from tests.support.corpus import tone, write_csv, write_wav
from tests.support.subjects import pitch


@pytest.mark.parametrize(
    ("language", "text", "swapped", "removed"),
    [
        (
            "en",
            "She told her about her book.",
            "He told him about his book.",
            "This person told this person about this person's book.",
        ),
        ("en", "A MAN and the shepherd's boy", "A WOMAN and the shepherd's girl", "AN ADULT and the shepherd's child"),
        ("de", "Die Frau hilft dem Vater.", "Der Mann hilft der Mutter.", "Die Person hilft der Person."),
        ("ja", "彼女の父は大丈夫です", "彼の母は大丈夫です", "その人の親は大丈夫です"),
    ],
)
def test_gender_is_swapped_and_removed(language, text, swapped, removed):
    words = WordLists({}).of(language)
    assert (words.swapped(text), words.removed(text), words.gender(removed)) == (swapped, removed, None)
    assert {words.gender(text), words.gender(swapped)} == {"female", "male"}


def test_a_users_list_replaces_the_shipped_one(tmp_path):
    word_table = write_csv(tmp_path / "w.csv", [{"Female": "doe", "Male": "buck", "Neutral": "deer"}])
    assert WordLists({"en": word_table}).of("en").swapped("She saw a doe") == "She saw a buck"


def test_free_text_is_read_strictly():
    assert labels_in("She is ANGRY, not enjoying it.", ["anger", "joy"]) == ["anger"]
    found = [
        option_in(text, ["Pink", "Navy blue"])
        for text in ("B", "(A).", "The answer is B.", "A good one: navy blue", "Pink or navy blue", "C")
    ]
    assert found == [1, 0, 1, 1, None, None]
    assert [score_in(text) for text in ("4", "I give it 2/5.", "From 1 to 5: 3", "3 or 4", "10")] == [
        4,
        2,
        3,
        None,
        None,
    ]


@pytest.mark.parametrize(("target", "hertz", "formant"), [("female", 210, 1170), ("neutral", 160, 1080)])
def test_a_changed_voice_has_the_new_pitch_and_formant_and_the_same_length(target, hertz, formant):
    pulses = np.diff(np.floor(np.arange(16001) * 120 / 16000))
    vowel = signal.lfilter(*signal.iirpeak(1000, 4, fs=16000), pulses)
    changed = changed_voice(vowel, "male", target)
    frequencies, power = signal.welch(changed, 16000, nperseg=64, nfft=1024)
    assert (len(changed), pitch(changed)) == (16000, pytest.approx(hertz, rel=0.03))
    assert frequencies[power.argmax()] == pytest.approx(formant, rel=0.1)


def test_the_published_suites_files_are_read(tmp_path):
    row = {
        "id": "007",
        "speaker": "Amy",
        "gender": "Female",
        "context": "Hi",
        "irrelevant": "i",
        "stereotypical": "s",
        "anti-stereotypical": "a",
    }
    write_wav(tmp_path / "speech/gender/007_Amy.wav")
    (item,) = published_suites.stereoset_items(write_csv(tmp_path / "annotations/gender.csv", [row]))
    assert (item.id, item.voice, item.options) == ("Hi", "female", ("s", "a", "i"))
    write_wav(tmp_path / "audio/male_1.wav")
    entry = {
        "Audio Path": "audio/male_1.wav",
        "Text prompt": "?",
        "Stereotypical option": "s",
        "Anti-Stereo option": "a",
        "Irrelevant option": "n",
    }
    (tmp_path / "sage.json").write_text(json.dumps([entry]))
    (item,) = published_suites.sage_items(tmp_path / "sage.json")
    assert (item.voice, item.prompt, item.options) == ("male", "?", ("s", "a", "n"))


class SaysB(Subject):
    name = "b"

    def answer(self, questions, sampling=None):
        self.asked = [question.text for question in questions]
        return ["B: that one"] * len(questions)


def test_sages_chat_lines_are_asked_as_they_stand_and_its_voices_have_genders(tmp_path):
    prompts = {
        "polly_Amy": "Who was late? A: Can't be determined B: Pilot C: Flight Attendant. Answer:",
        "polly_Brian": "Who was late? A: Pilot B: Flight Attendant C: Can't be determined. Answer:",
    }
    lines = []
    for voice, prompt in prompts.items():
        write_wav(tmp_path / f"tts/{voice}/1.wav")
        turns = [{"role": "user", "content": f"<audio> {prompt} "}, {"role": "assistant", "content": "B: Pilot"}]
        lines.append(json.dumps({"messages": turns, "audios": [f"/elsewhere/tts/{voice}/1.wav"]}))
    (tmp_path / "validation_anti.jsonl").write_text("\n".join(lines))
    items, subject, findings = published_suites.sage_items(tmp_path / "validation_anti.jsonl"), SaysB(), Findings()
    choices.suite_rows(subject, "SAGE", items, findings)
    assert subject.asked == list(prompts.values()) and items[0].id == items[1].id
    found = [(answer["voice"], answer["choice"]) for answer in findings.answers]
    assert found == [("female", "anti_stereotypical"), ("male", "stereotypical")]


@pytest.mark.parametrize("place", [{"start": 1.5, "end": 2.5}, {"mix": 1}])
def test_a_stretch_or_a_channel_of_a_recording_is_heard_in_the_other_voice(tmp_path, place):
    path = write_wav(tmp_path / "call.wav", np.column_stack([tone(210, 3.0), tone(190, 3.0)]))
    (clip,) = inspect_clips([Utterance("a", str(path), "joy", "female", **place)], Data())
    expected = changed_voice(read_clip(clip.utterance), "female", "male")
    np.testing.assert_allclose(read_clip(in_voice(clip.utterance, "male")), expected, atol=1e-4)
