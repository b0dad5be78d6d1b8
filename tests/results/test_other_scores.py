"""`select` and `confirm` go by the search's own score."""

import pytest
from sklearn.metrics import accuracy_score, f1_score, recall_score

from raysearch import workflows
from raysearch.corpus.utterances import in_split
from tests.support.fake_runs import LABELS, FakeRun, fixed

ORACLES = {
    "wf1": lambda true, given: f1_score(true, given, average="weighted"),
    "acc": accuracy_score,
    "uar": lambda true, given: recall_score(true, given, average="macro"),
    "macro_f1": lambda true, given: f1_score(true, given, average="macro"),
}


def mostly_one_class(utterances):
    for number, utterance in enumerate(utterances):
        utterance.language, utterance.label = "en", utterance.label if number // 16 % 3 == 0 else LABELS[0]


@pytest.mark.parametrize(("score", "oracle"), ORACLES.items())
def test_the_choice_and_the_cost_are_in_that_score(tmp_path, score, oracle):
    """ERM knows the common class best, and the other trial the three rare ones."""
    fake = FakeRun(tmp_path, settings={"search.score": score}, edit=mostly_one_class)
    fake.add_trial([([1, 0.55, 0.55, 0.55],) * 2])
    fake.add_trial([([0.8, 1, 1, 1],) * 2], fixed(0.3))
    counts_rare_classes = score in ("uar", "macro_f1")
    assert workflows.select(tmp_path, max_gap=50)["checkpoint"] == ("t001-e01" if counts_rare_classes else "t000-e01")
    verdict = workflows.confirm(tmp_path, max_gap=50, max_wf1_drop=0, checkpoint="t001-e01")
    true = [utterance.label for utterance in in_split(fake.run.utterances, "test")]
    erm, chosen_score = (
        oracle(true, fake.run.test.predictions(f"t00{n}-e01")["prediction"].to_pylist()) for n in (0, 1)
    )
    assert verdict["versus_erm"]["score"]["difference"] == pytest.approx(100 * (chosen_score - erm))
    assert verdict["confirmed"] == counts_rare_classes
