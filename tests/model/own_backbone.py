"""A backbone from outside the package: a composed one that keeps each dimension's peak over a clip."""

import torch

from raysearch.model.composed import Composed
from raysearch.model.portable.speech_features import whisper_layers


class Peaks(Composed):
    def encode(self, encoder, clips):
        states = whisper_layers(encoder, *self.mels(encoder, clips), self.layers)
        return [torch.stack([frames.amax(dim=0), frames.amin(dim=0)]) for frames in states]

    def audio_tokens(self, samples):
        return 2
