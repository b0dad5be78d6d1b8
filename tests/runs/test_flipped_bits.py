"""One flipped bit in a stored file gives the right content, or an error that names the file."""

import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.runs import lease
from raysearch.runs.checksums import checksums_of
from raysearch.runs.shards import Shards, signing_key
from raysearch.runs.store import Store

LIKE_A_CHECKSUM = "crc32 00000000 of 000000000000 bytes"
TABLE = pa.table({"prediction": ["joy", "anger", LIKE_A_CHECKSUM, "joy"] * 5})
RECORD = {"wf1": 61.5, "label": LIKE_A_CHECKSUM}
TENSORS = {"weight": np.arange(6, dtype=np.float32)}
KINDS = {
    "a.parquet": (lambda store, name: store.write_table(name, TABLE), Store.read_table, TABLE),
    "a.json": (lambda store, name: store.write_json(name, RECORD), Store.read_json, RECORD),
    "a.safetensors": (
        lambda store, name: store.write_tensors(name, safetensors.numpy.save(TENSORS)),
        lambda store, name: safetensors.numpy.load(store.read_tensors(name))["weight"].tolist(),
        TENSORS["weight"].tolist(),
    ),
}


def as_an_earlier_release_wrote(name):
    """Return the file with a checksum of its own bytes, which replaces a blank one."""
    blank = "crc32 ........ of ............ bytes"
    if name == "a.json":
        content = json.dumps({"checksum": blank} | RECORD, indent=1).encode()
    elif name == "a.safetensors":
        content = safetensors.numpy.save(TENSORS, {"checksum": blank})
    else:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, TABLE.schema) as writer:
            writer.write_table(TABLE)
            writer.add_key_value_metadata({"checksum": blank})
        content = bytes(sink.getvalue())
    before, after = content.split(blank.encode())
    return before + f"crc32 {zlib.crc32(before + after):08x} of {len(content):012d} bytes".encode() + after


def each_flip(store, name, monkeypatch):
    """Make the store read the file with one bit flipped, for each bit in turn."""
    whole = store.read(name)
    for bit in range(8 * len(whole)):
        content = bytearray(whole)
        content[bit // 8] ^= 1 << bit % 8
        monkeypatch.setattr(store, "read", lambda name, content=bytes(content): content)
        yield bit


@pytest.mark.parametrize("release", ["this", "earlier"])
@pytest.mark.parametrize("name", KINDS)
def test_every_bit_of_every_kind_of_file(tmp_path, monkeypatch, name, release):
    store = Store(tmp_path)
    write, read, expected = KINDS[name]
    if release == "this":
        write(store, name)
    else:
        store.write(name, as_an_earlier_release_wrote(name))
    assert read(store, name) == expected
    for bit in each_flip(store, name, monkeypatch):
        try:
            assert read(store, name) == expected, bit
        except UserError as error:
            assert name in str(error)


def test_a_table_of_any_type_and_layout_matches_its_checksum(tmp_path):
    columns = {
        "text": ["a", None, "", "dé"],
        "bytes": [b"", b"", b"", b""],
        "half": np.array([0, np.nan, 1, -2], np.float16),
        "signs": [0.0, -0.0, np.nan, -np.nan],
        "flag": [True, None, False, True],
        "nothing": [None] * 4,
        "category": pa.array(["x", "y", None, "x"]).dictionary_encode(),
        "lists": [[1.5, None], None, [], [2.0]],
        "rows": [[{"start": 1, "digest": "a"}], None, [None], [{"start": None, "digest": "b"}]],
    }
    table = pa.table(columns)
    store = Store(tmp_path)
    for layout in (table, table[1:], table[:0], pa.concat_tables([table[2:], table]), pa.table({})):
        store.write_table("a.parquet", layout)
        assert store.read_table("a.parquet").shape == layout.shape


def test_tensors_keep_their_metadata_for_the_standard_library(tmp_path):
    Store(tmp_path).write_tensors("a.safetensors", safetensors.numpy.save(TENSORS, {"format": "pt"}))
    with safetensors.safe_open(tmp_path / "a.safetensors", "numpy") as file:
        assert file.metadata().keys() == {"format", "checksum"}


def test_a_table_from_before_the_checksums_is_read_and_its_damage_is_no_raw_error(tmp_path, monkeypatch):
    store = Store(tmp_path)
    named = 0
    pq.write_table(TABLE[:2], tmp_path / "old.parquet", store_schema=False)
    assert store.read_table("old.parquet") == TABLE[:2]
    for _ in each_flip(store, "old.parquet", monkeypatch):
        try:
            store.read_table("old.parquet", ["prediction"]).to_pylist()
        except UserError:
            named += 1
    assert named


@pytest.mark.parametrize("listed", [checksums_of({"a": b"whole"})["a"], zlib.crc32(b"whole")], ids=["now", "earlier"])
def test_a_listed_checksum_is_verified_in_either_releases_form(tmp_path, listed):
    store = Store(tmp_path)
    store.write("a", b"whole")
    assert store.read_checked("", [], {"a": listed}) == {"a": b"whole"}
    store.write("a", b"whale")
    with pytest.raises(UserError):
        store.read_checked("", [], {"a": listed})


def test_a_damaged_shard_of_features_counts_as_missing(tmp_path, monkeypatch):
    store = Store(tmp_path)
    shards = Shards(store, b"key")
    shards.publish("shard", b"features")
    assert shards.fetch("shard") == b"features"
    assert shards.fetch("other") is None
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
    assert store.read_table("a.parquet") == TABLE[:3]
    assert store.read_json("a.json") == RECORD | {"wf1": 7}


def test_a_runs_own_files_carry_checksums(run, cli):
    first = run.checkpoint("t000-e01")
    run.add_checkpoint(first, {}, run.dev_predictions(first.name), safetensors.numpy.save(TENSORS))
    for name, before in (("record.json", b'"wf1": '), ("predictions.parquet", b"jo")):
        path = run.store.local / "checkpoints/t001-e02" / name
        whole = path.read_bytes()
        place = whole.index(before) + len(before)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        result = cli("compare", f"{run.location}:t001-e02", f"{run.location}:erm")
        assert result.code == 2
        assert f"t001-e02/{name}" in result.err
        path.write_bytes(whole)
    state = run.store.local / "checkpoints/t000-e01/state.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"\x41")
    with pytest.raises(UserError, match=r"t000-e01/state\.safetensors"):
        run.state(first.name)


@pytest.mark.parametrize("content", ["", "{", "[]", '{"holder": "", "machine": "", "pid": 1e30, "renewed": 0}'])
def test_a_damaged_lease_is_no_ones(run, content):
    state = workflows.status(run.location)["state"]
    (run.store.local / "lease.json").write_text(content)
    assert workflows.status(run.location)["state"] == state != "running"
    with lease.hold_lease(run.store):
        assert lease.is_live(run.store)
