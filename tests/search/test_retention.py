import pytest

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.runs.records import Choice
from raysearch.search.policy.retention import Retention
from tests.support.fake_runs import FakeRun, fixed

POOR = (0.5, 0.7)


def pruned(folder, **settings):
    fake = FakeRun(folder, settings=settings)
    fake.add_trial([POOR, (0.68, 0.92)])
    fake.add_trial([POOR, (0.6, 0.8)])
    fake.add_trial([POOR, (0.76, 0.76), POOR, POOR, POOR], fixed(0.3))
    fake.add_trial([(0.76, 0.76)] * 5, fixed(0.4))
    fake.add_trial([POOR], fixed(0.5), ended=False)
    for path in folder.rglob("test-predictions.parquet"):
        if path.parent.name != "t002-e04":
            path.unlink()
    fake.run.write_selection(Choice(checkpoint="t002-e03", reason="", how="named"))
    before = workflows.front(folder)
    Retention(fake.run).drop_spare_weights()
    assert workflows.front(folder) == before
    return fake.run, before, {path.parents[1].name for path in folder.rglob("adapter_model.safetensors")}


def test_only_checkpoints_that_nobody_will_choose_lose_their_weights(tmp_path):
    run, front, kept = pruned(tmp_path)
    members = {row["checkpoint"] for row in front["front"]}
    near = {name for name, share in front["front_shares"].items() if share >= 0.01}
    assert near > members and kept >= near
    assert kept >= {"t000-e01", "t001-e01", "t002-e02", "t002-e03", "t002-e04", "t004-e01"}
    assert not kept & {"t002-e01", "t002-e05"}
    with pytest.raises(UserError, match=r"t002-e01.*--replay .*:2"):
        run.adapter("t002-e01")


def test_it_can_be_turned_off(tmp_path):
    run, _, kept = pruned(tmp_path, **{"search.prune": False})
    assert len(kept) == len(run.checkpoints())
