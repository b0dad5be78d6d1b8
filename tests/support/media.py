"""Audio files in any container and codec."""

import av
import numpy as np


def write_media(path, container, codec, tracks, rate=16000, is_sent=lambda packet: True):
    """Each of `tracks` is the samples of one mono track."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format=container) as file:
        streams = [file.add_stream(codec, rate=rate, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
            frame.sample_rate = rate
            frame.pts = 0
            file.mux(list(filter(is_sent, [*stream.encode(frame), *stream.encode(None)])))
    return path
