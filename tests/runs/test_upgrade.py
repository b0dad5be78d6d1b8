"""Records of format 1 that the runs of `make test-compat` do not have."""

import pytest

from raysearch import workflows
from raysearch.config.spec import Spec
from raysearch.corpus.clips import Clip
from raysearch.corpus.utterances import Utterance
from raysearch.launch.run_setup import with_run_defaults
from raysearch.results.results import Results
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from tests.support.fake_runs import FakeRun


def test_a_stored_caveat_loses_the_names_of_speakers(tmp_path):
    def leak(utterances):
        utterances[-1].speaker = utterances[0].speaker

    fake = FakeRun(tmp_path, 960, edit=leak)
    fake.add_trial([(0.7, 0.7)])
    today = workflows.confirm(tmp_path, max_gap=50)
    (use,) = fake.run.test.uses()
    named = "1 test speaker(s) are also in train or dev (dev0), so this may not hold for new voices."
    fake.run.test.record(use, use.result | {"caveats": [named], "reason": named})
    (verdict,) = Results.open(tmp_path).claims
    assert (verdict.caveats, verdict.reason) == (today["caveats"], today["reason"])
    assert "dev0" not in verdict.reason
    assert verdict.caveats


@pytest.mark.parametrize(("column", "group"), [("gender", "male"), ("speaker", None)])
def test_a_lost_clip_has_its_group_only_where_that_is_the_gender(tmp_path, column, group):
    run = FakeRun(tmp_path, 96, {"data.group": [column]}, lost=[Clip(Utterance("a", "a.wav", "joy"), "empty")] * 2).run
    rows = [
        "id,audio,split,language,gender,fault,detail",
        "a,a.wav,test,de,male,corrupt,",
        "b,b.wav,dev,de,male,empty,",
    ]
    run.store.write("left_out.csv", "\n".join([*rows, ""]).encode())
    assert run.test.lost() == [(group, "corrupt")]


def test_a_verdict_with_no_paired_differences_does_not_deny_its_erm(tmp_path):
    fake = FakeRun(tmp_path, 960)
    fake.add_trial([(0.7, 0.7)])
    assert workflows.confirm(tmp_path, max_gap=50)["versus_erm"]
    (use,) = fake.run.test.uses()
    fake.run.test.record(use, {key: value for key, value in use.result.items() if key != "versus_erm"})
    (verdict,) = Results.open(tmp_path).claims
    assert verdict.confirmed
    assert verdict.erm
    assert "no ERM" not in verdict.reason


def test_a_checkpoint_from_before_the_class_mix_has_its_figures_as_observed(tmp_path):
    fake = FakeRun(tmp_path, 96)
    fake.add_trial([(0.6, 0.8)])
    (today,) = workflows.checkpoints(tmp_path)
    name = "checkpoints/t000-e01/record.json"
    stored = fake.run.store.read_json(name)
    fake.run.store.write_json(name, {key: stored[key] for key in stored.keys() - {"observed", "class_mix"}})
    assert workflows.checkpoints(tmp_path) == [today]
    assert today["observed"]["avg_gap"] > 0


def test_a_run_from_before_the_spelling_was_a_setting_keeps_its_answer_tokens(tmp_path):
    run = FakeRun(tmp_path, 96).run
    today = run.info.spec
    stored = run.store.read_json("run.json")
    del stored["spec"]["model"]["answer_spelling"]
    earlier = Spec.model_validate(upgrade.record(run.store, "run.json", stored)["spec"])
    assert (RunFolder(tmp_path).info.spec.model.answer_spelling, earlier.model.answer_spelling) == (None, "shortest")
    assert with_run_defaults(today, earlier).model.answer_spelling == "shortest"
