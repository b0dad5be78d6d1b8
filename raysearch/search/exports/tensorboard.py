"""Training curves for TensorBoard. They are made from the records, so a resumed trial has one whole curve."""

import tempfile
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from raysearch.fairness.measures import SCORES
from raysearch.runs.records import Checkpoint

_CURVES = (*SCORES, "avg_gap", "gap", "loss_gap", "lambda", "train_loss", "dev_loss")


def curve_events(checkpoint: Checkpoint) -> bytes:
    row = checkpoint.as_json()
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in _CURVES if row[name] is not None]
    event = Event(wall_time=checkpoint.recorded, step=checkpoint.step, summary=Summary(value=values))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events"
        writer = RecordWriter(str(path))
        writer.write(event.SerializeToString())
        writer.close()
        return path.read_bytes()
