"""One flipped bit in a stored file gives the right content, or an error that names the file."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.runs import lease
from raysearch.runs.checksums import sealed_tensors
from raysearch.runs.shards import Shards, signing_key
from raysearch.runs.store import Store

LIKE_A_SEAL = "crc32 00000000 of 000000000000 bytes"
TABLE = pa.table({"prediction": ["joy", "anger", LIKE_A_SEAL, "joy"] * 5})
RECORD, TENSORS = {"wf1": 61.5, "label": LIKE_A_SEAL}, {"weight": np.arange(6, dtype=np.float32)}
KINDS = {
    "a.parquet": (lambda store, name: store.write_table(name, TABLE), Store.read_table, TABLE),
    "a.json": (lambda store, name: store.write_json(name, RECORD), Store.read_json, RECORD),
    "a.safetensors": (
        lambda store, name: store.write(name, sealed_tensors(safetensors.numpy.save(TENSORS))),
        lambda store, name: safetensors.numpy.load(store.read_tensors(name))["weight"].tolist(),
        TENSORS["weight"].tolist(),
    ),
}


def each_flip(store, name, monkeypatch):
    whole = store.read(name)
    for bit in range(8 * len(whole)):
        content = bytearray(whole)
        content[bit // 8] ^= 1 << bit % 8
        monkeypatch.setattr(store, "read", lambda name, content=bytes(content): content)
        yield bit


@pytest.mark.parametrize("name", KINDS)
def test_every_bit_of_every_kind_of_file(tmp_path, monkeypatch, name):
    store, (write, read, right) = Store(tmp_path), KINDS[name]
    write(store, name)
    assert read(store, name) == right
    for bit in each_flip(store, name, monkeypatch):
        try:
            assert read(store, name) == right, bit
        except UserError as error:
            assert f"{name} is damaged" in str(error)


def test_a_table_from_before_the_checksums_is_read_and_its_damage_is_no_raw_error(tmp_path, monkeypatch):
    store, named = Store(tmp_path), 0
    pq.write_table(TABLE[:2], tmp_path / "old.parquet", store_schema=False)
    assert store.read_table("old.parquet") == TABLE[:2]
    for _ in each_flip(store, "old.parquet", monkeypatch):
        try:
            store.read_table("old.parquet", ["prediction"]).to_pylist()
        except UserError:
            named += 1
    assert named


def test_a_damaged_shard_of_features_counts_as_missing(tmp_path, monkeypatch):
    (shards := Shards(store := Store(tmp_path), b"key")).publish("shard", b"features")
    assert (shards.fetch("shard"), shards.fetch("other")) == (b"features", None)
    assert {shards.fetch("shard") for _ in each_flip(store, "shard", monkeypatch)} == {None}


def test_features_are_taken_only_from_this_machines_searches_and_under_their_own_name(tmp_path, monkeypatch):
    def shards_of(machine):
        monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / machine))
        return Shards(store, signing_key())

    store = Store(tmp_path / "run")
    shards_of("theirs").publish("a", b"made up")
    assert shards_of("mine").fetch("a") is None
    shards_of("mine").publish("a", b"features")
    store.copy("a", "b")
    assert (shards_of("mine").fetch("a"), shards_of("mine").fetch("b")) == (b"features", None)
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "mine").iterdir()] == [0o600]
    (tmp_path / "file").touch()
    assert shards_of("file/cache").fetch("a") is None


def test_other_tools_read_the_files_and_may_rewrite_them(tmp_path):
    store = Store(tmp_path)
    store.write_table("a.parquet", TABLE)
    store.write_json("a.json", RECORD)
    pq.write_table(pq.read_table(tmp_path / "a.parquet")[:3], tmp_path / "a.parquet")
    (tmp_path / "a.json").write_text(json.dumps(json.loads((tmp_path / "a.json").read_text()) | {"wf1": 7}))
    assert (store.read_table("a.parquet"), store.read_json("a.json")) == (TABLE[:3], RECORD | {"wf1": 7})


def test_a_runs_own_files_are_sealed(run, cli):
    first = run.checkpoint("t000-e01")
    run.add_checkpoint(first, {}, run.dev_predictions(first.name), safetensors.numpy.save(TENSORS))
    for name, before in (("record.json", b'"wf1": '), ("predictions.parquet", b"jo")):
        path = run.store.local / "checkpoints/t001-e02" / name
        whole = path.read_bytes()
        place = whole.index(before) + len(before)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        result = cli("compare", f"{run.location}:t001-e02", f"{run.location}:erm")
        assert (result.code, f"t001-e02/{name} is damaged" in result.err) == (2, True)
        path.write_bytes(whole)
    state = run.store.local / "checkpoints/t000-e01/state.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"\x41")
    with pytest.raises(UserError, match="its checksum differs"):
        run.state(first.name)


@pytest.mark.parametrize("content", ["", "{", "[]", '{"holder": "", "machine": "", "pid": 1e30, "renewed": 0}'])
def test_a_damaged_lease_is_no_ones(run, content):
    state = workflows.status(run.location)["state"]
    (run.store.local / "lease.json").write_text(content)
    assert workflows.status(run.location)["state"] == state != "running"
    with lease.hold_lease(run.store):
        assert lease.is_live(run.store)
