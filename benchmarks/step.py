"""Utterances a second, and peak memory above the weights, of a training step against plain transformers and PEFT.

    python -m benchmarks.step [--size scaled|full] [--steps 4] [--parts] [--json]

All sides train the same LoRA on the same clips, each in a process of its own. raysearch has the penalty on, and pays a
twentieth of its cache fill. The plain loop's processor runs outside its clock, as a data loader's workers would. The
careful loop has its features cached for nothing, sorts its batches by length, and takes logits at the answer only.
The size is `full` in bfloat16 on a GPU, and otherwise `scaled` in float32. --parts also measures raysearch with one
technique off at a time.
"""

import argparse
import contextlib
import ctypes
import functools
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peft import LoraConfig, get_peft_model
from peft.tuners import lora

from benchmarks.step_model import LABELS, SIZES, read_corpus, samples_of, save_model, write_corpus
from benchmarks.step_settings import plain_spec
from raysearch.corpus.utterances import cells_of
from raysearch.features.cache import FeatureCache
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.backbones import backbone_for
from raysearch.model.encoding import FrozenEncoder
from raysearch.model.examples import Examples
from raysearch.model.four_bits import import_bitsandbytes
from raysearch.model.network import Network
from raysearch.model.prompts import task_for
from raysearch.training.engine import TorchEngine
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState

EPOCHS = 20  # over which one cache fill is spread
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = "bfloat16" if DEVICE == "cuda" else "float32"
PARTS = ("no packing", "no lean LoRA", "no cache", "no dropout", "no dropout, no shared beginning")


@dataclass(frozen=True)
class Job:
    folder: Path
    batch_size: int
    steps: int
    dtype: str = DTYPE

    @property
    def batches(self) -> list[np.ndarray]:
        return np.split(np.arange(self.steps * self.batch_size), self.steps)

    def spec(self, dropout: float = 0.05, checkpointing: bool | None = None) -> Any:
        return plain_spec(self.folder, self.dtype, self.batch_size, dropout, checkpointing)


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@contextlib.contextmanager
def peak_memory(figures: dict[str, Any]) -> Iterator[None]:
    def status(name: str) -> int:
        return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = torch.cuda.memory_allocated() if DEVICE == "cuda" else status("VmRSS")
    yield
    figures["peak_bytes"] = (torch.cuda.max_memory_allocated() if DEVICE == "cuda" else status("VmHWM")) - before


def peak_operations(dtype: str) -> float:
    """The operations a second that the device reaches on large square matrices."""
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=getattr(torch, dtype))
    torch.mm(matrix, matrix)  # to warm up
    started = now()
    for _ in range(20):
        torch.mm(matrix, matrix)
    return 20 * 2 * len(matrix) ** 3 / (now() - started)


def measure(job: Job, model: torch.nn.Module, step: Callable[[int], object], loss: Callable[[], torch.Tensor]) -> Any:
    """`loss` and its gradient are taken without dropout, under LoRA weights that all sides share and are not zero."""
    named = {name.partition("layers.")[2]: weight for name, weight in model.named_parameters() if weight.requires_grad}
    generator = torch.Generator().manual_seed(0)
    for name in sorted(named):
        named[name].data.copy_(0.02 * torch.randn(named[name].shape, generator=generator))
    model.eval()
    first = loss()  # it also brings every weight into memory
    gradient = torch.cat(
        [part.flatten()[::97] for part in torch.autograd.grad(first, [named[n] for n in sorted(named)])]
    )
    figures: dict[str, Any] = {"loss": first.item(), "gradient": gradient.float().cpu().numpy()}
    model.train()
    with peak_memory(figures):
        step(0)  # to warm up
        started = now()
        for number in range(job.steps):
            step(number)
        figures["seconds"] = now() - started
    return figures


class Plain:
    """The model, the optimiser and the inputs as transformers and PEFT make them."""

    def __init__(self, job: Job) -> None:
        backbone = backbone_for(job.spec().model)
        self._task, self._utterances = task_for(backbone, LABELS), read_corpus(job.folder)
        self._processor = transformers.AutoProcessor.from_pretrained(job.folder)
        self._processor.tokenizer.padding_side = "left"
        self.base = transformers.Qwen2AudioForConditionalGeneration.from_pretrained(job.folder, dtype=job.dtype)
        self.base.to(DEVICE)
        self.parameters = sum(weight.numel() for weight in self.base.parameters())
        config = LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules=backbone.lora_targets)
        import_bitsandbytes()
        self.model = get_peft_model(self.base, config)
        self._trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, lr=1e-4)

    def inputs(self, rows: Iterable[int]) -> Any:
        turn = {"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": self._task.question}]}
        prompt = self._processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        utterances = [self._utterances[row] for row in rows]
        texts = [prompt + self._task.answers[LABELS.index(utterance.label)] for utterance in utterances]
        clips = [samples_of(utterance) for utterance in utterances]
        inputs = self._processor(text=texts, audio=clips, sampling_rate=SAMPLE_RATE, padding=True, return_tensors="pt")
        inputs["labels"] = inputs["input_ids"].clone()
        inputs["labels"][:, :-1] = -100
        return inputs.to(DEVICE)

    def step(self, loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()


def baseline(job: Job) -> dict[str, Any]:
    plain = Plain(job)
    batches = [plain.inputs(rows) for rows in job.batches]

    def loss(number: int) -> torch.Tensor:
        return plain.model(**batches[number], use_cache=False).loss

    figures = measure(job, plain.model, lambda number: plain.step(loss(number)), lambda: loss(0))
    return figures | {"parameters": plain.parameters}


def careful(job: Job) -> dict[str, Any]:
    plain, prompts, answers = Plain(job), [], []
    decoder = plain.base.model.language_model

    def keep(module: torch.nn.Module, arguments: Any, options: dict[str, Any]) -> None:
        """The prompt as the decoder gets it, with the audio encoded and projected, and without the answer."""
        prompts.append(options["inputs_embeds"][0, :-1].clone())

    with torch.no_grad(), decoder.register_forward_pre_hook(keep, with_kwargs=True):
        plain.model.eval()
        for row in range(job.steps * job.batch_size):
            inputs = plain.inputs([row])
            answers.append(inputs.pop("labels")[0, -1])
            plain.base.model(**inputs)
    lengths = np.array([len(prompt) for prompt in prompts])
    batches = np.split(np.argsort(lengths), job.steps)

    def loss(rows: np.ndarray) -> torch.Tensor:
        padded = torch.nn.utils.rnn.pad_sequence([prompts[row] for row in rows], batch_first=True)  # so, no mask
        hidden = decoder(inputs_embeds=padded, use_cache=False).last_hidden_state[range(len(rows)), lengths[rows] - 1]
        logits = plain.base.lm_head(hidden).float()
        return torch.nn.functional.cross_entropy(logits, torch.stack([answers[row] for row in rows]))

    figures = measure(job, plain.model, lambda n: plain.step(loss(batches[n])), lambda: loss(job.batches[0]))
    return figures | {"padding_share": 1 - lengths.sum() / sum(len(rows) * lengths[rows].max() for rows in batches)}


@contextlib.contextmanager
def cached_examples(job: Job, spec: Any) -> Iterator[tuple[Any, Examples, float]]:
    """The backbone, its examples, and the seconds that a new cache took to fill."""
    backbone, utterances = backbone_for(spec.model), read_corpus(job.folder)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RAYSEARCH_CACHE"] = folder
        encoder = functools.partial(FrozenEncoder, backbone, torch.device(DEVICE))
        encoder()  # imports, which the baseline is not charged for either
        cache, started = FeatureCache(backbone.encoder_identity()), now()
        cache.fill(utterances, encoder, samples_of=samples_of)
        seconds = now() - started
        yield backbone, Examples(backbone, task_for(backbone, LABELS), utterances, cache), seconds


def ours(job: Job, without: str = "") -> dict[str, Any]:
    spec = job.spec(0 if "no dropout" in without else 0.05)
    with cached_examples(job, spec) as (backbone, examples, fill):
        engine, cells = TorchEngine(spec, lambda: Network(backbone)), cells_of(examples.utterances, spec.data)
        switch_off(engine.network, without)
        position, first = TrainerState(spec), job.batches[0]

        def step(number: int) -> None:
            train_step(engine, spec, examples, cells, job.batches[number], position, 1e-4)

        def loss() -> torch.Tensor:
            return -engine.forward(examples.batch(first))[np.arange(len(first)), examples.targets[first]].mean()

        figures = measure(job, engine.network, step, loss)
        if DEVICE == "cuda":  # each frozen weight is multiplied and added once forwards, and once backwards
            weights = sum(weight.numel() for weight in engine.network.parts.decoder.layers[:-1].parameters())
            operations = 4 * weights * int(examples.lengths.sum())
            figures["share_of_peak"] = operations / figures["seconds"] / peak_operations(job.dtype)
    return figures | {"seconds": figures["seconds"] + fill / (1 if without == "no cache" else EPOCHS)}


def switch_off(network: Any, without: str) -> None:
    if without == "no packing":
        network._decoder.packs = False
    if "no shared beginning" in without:
        network._shared_tokens = lambda batch: 0
    if without == "no lean LoRA":
        for layer in network.modules():
            if isinstance(layer, lora.Linear):
                layer.__class__ = lora.Linear


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, whose libraries print to stderr."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as process:
        return process.submit(function, *arguments).result()


@contextlib.contextmanager
def new_job(size: str, batch_size: int, steps: int, dtype: str = DTYPE) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), batch_size, steps, dtype)
        apart(save_model, job.folder, size, DEVICE, dtype)
        write_corpus(job.folder, batch_size * steps)
        yield job


def benchmark(job: Job, parts: bool = False) -> dict[str, Any]:
    plain, rival, product = (apart(side, job) for side in (baseline, careful, ours))
    variants = {name: apart(ours, job, name) for name in PARTS if parts}
    for figures in (plain, rival, product, *variants.values()):
        figures["utterances_per_second"] = job.batch_size * job.steps / figures["seconds"]
    expected, *others = (figures.pop("gradient") for figures in (plain, rival, product))
    off = [float(np.linalg.norm(gradient - expected) / np.linalg.norm(expected)) for gradient in others]
    return {
        "speedup": plain["seconds"] / product["seconds"],
        "careful_speedup": rival["seconds"] / product["seconds"],
        "careful_memory_ratio": product["peak_bytes"] / rival["peak_bytes"],
        "memory_ratio": product["peak_bytes"] / plain["peak_bytes"],
        "loss_difference": max(abs(product["loss"] - other["loss"]) for other in (plain, rival)),
        "careful_gradient_difference": off[0],
        "gradient_difference": off[1],
        "device": DEVICE,
        "baseline": plain,
        "careful": rival,
        "raysearch": product,
        "speedup_with": {name: plain["seconds"] / figures["seconds"] for name, figures in variants.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="full" if DEVICE == "cuda" else "scaled")
    parser.add_argument("--batch-size", type=int, default=8 if DEVICE == "cuda" else 16)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--parts", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with new_job(arguments.size, arguments.batch_size, arguments.steps) as job:
        found = benchmark(job, arguments.parts)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(
        f"{found['careful_speedup']:.1f} times the careful loop's speed, and {found['speedup']:.1f} times the plain "
        f"loop's in {found['memory_ratio']:.0%} of its memory. "
        f"The losses differ by {found['loss_difference']:.1g}."
    )
    for name, speedup in found["speedup_with"].items():
        print(f"With {name}: {speedup:.1f}")


if __name__ == "__main__":
    main()
