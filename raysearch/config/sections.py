"""The sections of a spec. `docs/reference/spec.md` describes every key."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from raysearch.errors import suggest
from raysearch.fairness.measures import MEASURE_ALIASES, MEASURES, SCORE_ALIASES, SCORES
from raysearch.objectives import OBJECTIVES
from raysearch.schema import Lower, Section
from raysearch.text import as_key
from raysearch.user_code import is_import_path

MAX_CLIP_SECONDS = 30.0  # the window of every supported encoder
UNTRAINED_WINDOW_SECONDS = 10.0  # the typical window of a model that was published as it is

ON_ANY_ENCODER = ("composed", "classifier")
PUBLISHED = ("qwen2-audio", "qwen2.5-omni", "voxtral")  # speech-LLMs that are one whole model
FINE_TUNED = (*ON_ANY_ENCODER, *PUBLISHED)
BACKBONES = (*FINE_TUNED, "probe")
MAX_TRIALS = 10_000  # that are fine-tuned. Probes are numbered from here on
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+) *epochs?", re.IGNORECASE | re.ASCII)

Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Column = Annotated[str, BeforeValidator(lambda value: as_key(value) if isinstance(value, str) else value)]
Label = Annotated[str, Lower]


def _attribute(value: Any) -> Any:
    """The cuts of `snr:-5,10` keep their signs."""
    if not isinstance(value, str) or re.fullmatch(r"-\d[\d.]*", value):
        return value
    cuts = re.fullmatch(r"(.+?)\s*:([-\d.,\s]+)", value)
    return f"{as_key(cuts[1])}:{''.join(cuts[2].split())}" if cuts else as_key(value)


def _unset_by(*words: str) -> BeforeValidator:
    """People write `off` or `all` where they mean null."""
    return BeforeValidator(lambda value: None if str(value).strip().lower() in words else value)


Attribute = Annotated[str, BeforeValidator(_attribute)]
Off = _unset_by("off", "none", "no")


def _one_of(choices: Collection[str], aliases: dict[str, str] | None = None, own: str = "") -> BeforeValidator:
    """With `own`, which says what it must name, an import path is a choice too."""

    def chosen(value: Any) -> Any:
        name = str(value).strip()
        if own and is_import_path(name):
            return name
        name = (aliases or {}).get(as_key(name), name)
        if found := next((choice for choice in choices if as_key(choice) == as_key(name)), None):
            return found
        other = f" Code of your own is named as package.module:{own}" * bool(own)
        raise ValueError(f"found {value!r}. {suggest(name.lower(), choices)}{other}".rstrip("."))

    return BeforeValidator(chosen)


def _joined(value: Any) -> Any:
    """A list is kept as one text, so that it can be a choice of the space."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


class SplitShares(Section):
    dev: float = Field(0.15, gt=0, le=0.5)
    test: float = Field(0.15, ge=0, le=0.5)

    @model_validator(mode="after")
    def _leaves_enough_to_train_on(self) -> Self:
        if self.dev + self.test > 0.8:
            raise ValueError(f"dev and test take {self.dev + self.test:.0%} together. Leave at least 20% to train on")
        return self


class WindowLengths(Section):
    """A run measures them on its training split where they are not set, and its exports keep them."""

    typical_seconds: float | None = Field(None, ge=0.5, le=MAX_CLIP_SECONDS)
    longest_seconds: float | None = Field(None, ge=1, le=MAX_CLIP_SECONDS)


class Data(Section):
    manifest: Annotated[list[str], Listed] = []
    root: str | None = None
    columns: dict[Column, str | None] = {}  # by what a column is taken for, its header; None drops the column
    group: Annotated[list[Attribute], Listed, Field(min_length=1)] = ["gender"]
    stratum: Annotated[list[Attribute], Listed, Field(min_length=1)] = ["language"]
    labels: Annotated[Annotated[list[Label], Field(min_length=2)] | None, _unset_by("all")] = None
    label_map: dict[Label, Label] = {}
    group_map: dict[Label, Label] = {}  # a key may name its column, as `gender:0` does
    train_group: Label | None = None
    swap_words: dict[Label, str] = {}
    split_seed: int = Field(0, ge=0)
    split_shares: SplitShares = SplitShares()
    folds: Annotated[int | Column | None, Off] = None  # how many to draw, or the column that gives them
    min_seconds: float = Field(0.1, ge=0.05)
    max_seconds: float = Field(MAX_CLIP_SECONDS, ge=1, le=MAX_CLIP_SECONDS)
    long_clips: Annotated[Literal["split", "skip"], Lower] = "split"
    window: WindowLengths = WindowLengths()
    speech_only: bool = True
    max_unusable: float = Field(0.05, ge=0, le=1)

    @property
    def window_lengths(self) -> tuple[float, float]:
        """In seconds: the length that a window aims at, and the most that is heard at once."""
        longest = min(self.window.longest_seconds or MAX_CLIP_SECONDS, self.max_seconds)
        return min(self.window.typical_seconds or UNTRAINED_WINDOW_SECONDS, longest), longest

    @field_validator("folds")
    @classmethod
    def _is_a_count_or_a_column(cls, value: int | str | None) -> int | str | None:
        value = int(value) if isinstance(value, str) and value.isdecimal() and value.isascii() else value
        if value is None or (value >= 2 if isinstance(value, int) else any(map(str.isalpha, value))):
            return value
        raise ValueError(f"found {value!r}. Give a number of folds from 2, or a column such as speaker or session")

    @model_validator(mode="after")
    def _lengths_are_ordered(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(
                f"data.min_seconds ({self.min_seconds:g}) is above data.max_seconds ({self.max_seconds:g}), "
                "so no clip could be used"
            )
        return self


class Lora(Section):
    r: int = Field(16, ge=1)
    alpha: float = Field(32.0, gt=0)
    dropout: float = Field(0.05, ge=0, lt=1)
    targets: Annotated[str | None, BeforeValidator(_joined)] = None

    @field_validator("targets")
    @classmethod
    def _are_names_of_layers(cls, value: str | None) -> str | None:
        if value is None or value.lower() in ("all", "all-linear"):
            return None
        names = sorted({name.strip() for name in str(value).split(",")})
        if not all(re.fullmatch(r"[\w.]+", name) for name in names):
            raise ValueError(f"found {value!r}. List the ends of layers' names, such as [q_proj, v_proj]")
        return ",".join(names)


class Probe(Section):
    """Of the `probe` backbone, and of the frozen probe that a fine-tuned trial may start from."""

    decay: float | None = Field(None, gt=0)  # unset: a search tries three, and a single trial takes 0.1
    layers: Annotated[Literal["all", "lower", "upper", "last"], Lower] = "all"  # of `model.encoder_layers`
    pooling: Annotated[Literal["mean_deviation", "mean"], Lower] = "mean_deviation"
    encoder_of: Annotated[str, _one_of(FINE_TUNED, own="Class")] = "composed"


class Model(Section):
    backbone: Annotated[str, _one_of(BACKBONES, own="Class")] = "composed"
    name: str | None = None
    encoder: str = "openai/whisper-tiny"
    encoder_layers: Annotated[int | str | None, BeforeValidator(_joined)] = None
    window_seconds: int = Field(10, ge=1, le=30)
    lm: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lm_layers: Annotated[int | None, Field(ge=1), _unset_by("all")] = 2
    # Whether fine-tuned trials start from a probe, or only have the probes beside them.
    linear_head: Annotated[Literal["start", "reference"] | None, Lower] = None
    probe: Probe = Probe()
    audio_tokens: int = Field(3, ge=1, le=128)
    modality: Annotated[Literal["unimodal", "multimodal"], Lower] = "unimodal"
    prompt: str | None = Field(None, min_length=1)
    max_transcript_tokens: int = Field(128, ge=1)
    answer_loss: Annotated[Literal["vocabulary", "labels"], Lower] = "vocabulary"
    dtype: Annotated[Literal["float32", "bfloat16"], Lower] = "float32"
    load_in_4bit: bool = False
    gradient_checkpointing: bool = False
    train_projector: bool = False
    train_encoder: bool = False
    lora: Lora = Lora()

    @property
    def starts_from_head(self) -> bool:
        """Never for a published speech-LLM, whose checkpoints must stay plain adapters."""
        return self.linear_head == "start" and (self.backbone in ON_ANY_ENCODER or self.backbone not in BACKBONES)

    @property
    def encoder_backbone(self) -> str:
        """The backbone that loads the encoder. A probe borrows another's."""
        return self.probe.encoder_of if self.backbone == "probe" else self.backbone

    @field_validator("encoder_layers")
    @classmethod
    def _are_layers(cls, value: int | str | None) -> int | str | None:
        text = str(value).lower().replace(" ", "")
        if value is None or text == "all":
            return value and text
        spans = [re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", part, re.ASCII) for part in text.split(",")]
        ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
        if not all(ranges) or not (layers := sorted(set[int]().union(*ranges)))[-1]:
            raise ValueError(f"found {value!r}. Give a layer from 1, or a mix of them such as [4, 6, 8], 4-8 or all")
        return ",".join(map(str, layers)) if layers[1:] else layers[0]

    @model_validator(mode="after")
    def _settings_suit_the_backbone(self) -> Self:
        is_whole = self.encoder_backbone in PUBLISHED
        if self.name and self.encoder_backbone in ON_ANY_ENCODER:
            raise ValueError(
                f"model.name is for backbones that are one whole model, but model.backbone is {self.backbone}. "
                "Set model.backbone, or name the parts in model.encoder and model.lm"
            )
        if self.encoder_layers and is_whole:
            raise ValueError(
                f"model.encoder_layers is set, but {self.backbone} was trained on its encoder's last layer"
            )
        if self.backbone == "probe" and self.train_encoder:
            raise ValueError("model.train_encoder is set, but a probe's encoder is frozen")
        if self.backbone in ("classifier", "probe"):
            if self.modality == "multimodal" or self.load_in_4bit:
                key = "load_in_4bit" if self.load_in_4bit else "modality multimodal"
                raise ValueError(f"model.{key} needs a language model, but model.backbone is {self.backbone}")
            if self.lora.targets and not self.train_encoder:
                raise ValueError("model.lora.targets of a classifier are in its encoder. Set model.train_encoder")
        return self


class Train(Section):
    epochs: int = Field(6, ge=1)
    batch_size: int = Field(64, ge=1)
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    max_grad_norm: float = Field(1.0, ge=0)
    optimizer: Annotated[Literal["adamw", "sgd"], Lower] = "adamw"
    schedule: Annotated[Literal["constant", "linear", "cosine"], Lower] = "constant"
    warmup_steps: int = Field(0, ge=0)
    gender_swap: float = Field(0.0, ge=0, le=1)
    eval_every: int | None = Field(None, ge=1)
    patience: Annotated[int | None, Field(ge=1), Off] = 5
    seed: int = Field(0, ge=0)
    weight_average: Annotated[float | str | None, Off] = None

    @field_validator("weight_average")
    @classmethod
    def _is_a_decay_or_a_span(cls, value: float | str | None) -> float | str | None:
        if (span := _SPAN.fullmatch(str(value))) and float(span[1]) > 0:
            return f"{float(span[1]):g} epoch{'s' * (float(span[1]) != 1)}"
        if value is None or (isinstance(value, float) and 0 <= value < 1):
            return value or None
        raise ValueError(f"found {value!r}. Give a decay per step below 1, such as 0.97, or a span, such as `2 epochs`")

    def average_decay(self, epoch_steps: int) -> float | None:
        if isinstance(self.weight_average, str):
            return max(1 - 1 / (float(self.weight_average.split()[0]) * epoch_steps), 0)
        return self.weight_average


class _WithOwnSettings(Section):
    model_config = ConfigDict(extra="allow")  # those of the user's objectives, which `Spec.code` lists


def _objective_section() -> Any:
    """`mode`, when it begins to act, and the settings of every objective. A trial reads those of its own mode."""
    fields: dict[str, Any] = {"mode": (Annotated[str, _one_of(OBJECTIVES, own="Class")], "adaptive")}
    fields["branch_at"] = (Annotated[float | None, Field(gt=0, lt=1), Off], None)
    for kind in OBJECTIVES.values():
        for name, field in kind.Settings.model_fields.items():
            if repr(fields.setdefault(name, (field.annotation, field))[1]) != repr(field):
                raise TypeError(f"Two objectives give objective.{name} different types, limits or defaults.")
    return create_model("ObjectiveSection", __base__=_WithOwnSettings, __module__=__name__, **fields)


ObjectiveSection = _objective_section()


class Probes(Section):
    """The first stage of a search. Without a space, it fits only ERM and the corrected probe."""

    trials: int | None = Field(None, ge=1)
    space: dict[str, Any] = {}  # as the spec's own `space`


class Search(Section):
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    sampler: Annotated[Literal["tpe", "random", "grid"], Lower] = "tpe"
    seed: int = Field(0, ge=0)
    score: Annotated[str, _one_of(SCORES, SCORE_ALIASES)] = "wf1"
    gap: Annotated[str, _one_of(MEASURES, MEASURE_ALIASES, own="function")] = "avg_gap"
    class_mix: Annotated[Literal["observed", "equal"], Lower] = "observed"
    select: Annotated[Literal["knee", "no_cost"], Lower] = "knee"
    include: list[dict[str, Any]] = []
    min_wf1: float | None = Field(None, ge=0, le=100)
    max_hours: Annotated[float | None, Field(gt=0), Off] = None
    early_stopping: bool = False
    share: bool = True
    prune: bool = True
    callbacks: dict[str, dict[str, Any]] = {}


class Code(Section):
    """What was found when a piece of the user's code was imported. With it, a run can be read without that code."""

    digest: str
    settings: dict[str, Literal["int", "float", "other"]] = {}  # of an objective


class Resources(Section):
    workers_per_trial: int = Field(1, ge=1)
    cpus_per_worker: int = Field(1, ge=1)
    gpus_per_worker: float | None = Field(None, ge=0, le=1)  # unset: 1 if there are any
    max_concurrent_trials: int | None = Field(None, ge=1)
    zero_stage: int = Field(2, ge=0, le=3)
    offload_optimizer: bool = False
    micro_batch_size: int | None = Field(None, ge=1)
    checkpoint_minutes: float = Field(10.0, gt=0)
    hang_minutes: float = Field(30.0, gt=0)
    deepspeed: dict[str, Any] = {}

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.offload_optimizer and self.zero_stage == 0:
            raise ValueError("resources.offload_optimizer needs resources.zero_stage 1, 2 or 3, but it is 0")
        if self.workers_per_trial > 1 and 0 < (self.gpus_per_worker or 0) < 1:
            raise ValueError(
                "resources.gpus_per_worker is a fraction, which needs resources.workers_per_trial 1: "
                "two workers of one trial cannot share a GPU"
            )
        given = {*self.deepspeed, *(f"zero_optimization.{key}" for key in self._zero_settings())}
        if "zero_optimization.sub_group_size" in given:
            raise ValueError("resources.deepspeed.zero_optimization.sub_group_size would clip each part by itself")
        for key, owner in _DERIVED_DEEPSPEED_KEYS.items():
            if key in given:
                raise ValueError(f"resources.deepspeed.{key} is derived from {owner}. Set that instead")
        return self

    def _zero_settings(self) -> dict[str, Any]:
        settings = self.deepspeed.get("zero_optimization", {})
        if not isinstance(settings, dict):
            raise ValueError("resources.deepspeed.zero_optimization must be a mapping")
        return settings


_DERIVED_DEEPSPEED_KEYS = {
    "train_batch_size": "train.batch_size",
    "train_micro_batch_size_per_gpu": "resources.micro_batch_size",
    "gradient_accumulation_steps": "resources.micro_batch_size",
    "managed_gradient_accumulation": "resources.micro_batch_size",
    "gradient_clipping": "train.max_grad_norm",
    "optimizer": "train.optimizer",
    "scheduler": "train.schedule",
    "bf16": "model.dtype",
    "fp16": "model.dtype",
    "zero_optimization.stage": "resources.zero_stage",
}
