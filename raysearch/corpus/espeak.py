"""Speech synthesis through the eSpeak NG library that `espeakng-loader` ships."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from raysearch.errors import UserError
from raysearch.features.samples import wav_bytes

# From speak_lib.h.
_SYNCHRONOUS = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_BY_CHARACTER = 1
_RATE = 1
_VOLUME = 2
_PITCH = 3
_RANGE = 4
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


class Prosody(NamedTuple):
    rate: int  # words a minute
    pitch: int  # 0 to 99
    pitch_range: int  # 0 to 99
    volume: int  # 100 is normal


class Espeak:
    def __init__(self) -> None:
        import espeakng_loader

        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        data = espeakng_loader.get_data_path()
        self.sample_rate: int = self._library.espeak_Initialize(_SYNCHRONOUS, 0, data.encode(), _DO_NOT_EXIT)
        if self.sample_rate <= 0:
            raise UserError(f"eSpeak NG cannot read its voices in {data}. Install into a shorter path.")
        self._library.espeak_ng_SetRandSeed(ctypes.c_long(1))  # breath noise is otherwise seeded by the clock
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._receive)  # the library does not keep it alive

    def _receive(self, samples: int | None, count: int, events: Any) -> int:
        if samples and count > 0:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    def speak(self, text: str, voice: str, prosody: Prosody) -> bytes:
        """Return the spoken text as the bytes of a WAV file. `voice` is a language and a variant, such as `de+f2`."""
        if self._library.espeak_SetVoiceByName(voice.encode()) != 0:
            raise UserError(f"eSpeak NG has no voice {voice!r}.")
        self._library.espeak_SetParameter(_RATE, prosody.rate, 0)
        self._library.espeak_SetParameter(_VOLUME, max(prosody.volume, 20), 0)
        self._library.espeak_SetParameter(_PITCH, min(max(prosody.pitch, 0), 99), 0)
        self._library.espeak_SetParameter(_RANGE, min(max(prosody.pitch_range, 0), 99), 0)
        self._chunks.clear()
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        self._library.espeak_SetSynthCallback(self._callback)  # it is global, and another instance may have set its own
        self._library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8, None, None)
        return wav_bytes(np.frombuffer(b"".join(self._chunks), "<i2") / 32768, self.sample_rate)
