"""The sections of a spec. The docstring under each field says what that key means."""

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
    """Normalise the name of a column. The cuts of bands, as in `snr:-5,10`, keep their signs."""
    if not isinstance(value, str) or re.fullmatch(r"-\d[\d.]*", value):
        return value
    cuts = re.fullmatch(r"(.+?)\s*:([-\d.,\s]+)", value)
    return f"{as_key(cuts[1])}:{''.join(cuts[2].split())}" if cuts else as_key(value)


def _unset_by(*words: str) -> BeforeValidator:
    """Return a validator that reads these words as null, since people write `off` or `all` where they mean null."""
    return BeforeValidator(lambda value: None if str(value).strip().lower() in words else value)


Attribute = Annotated[str, BeforeValidator(_attribute)]
Off = _unset_by("off", "none", "no")


def _one_of(choices: Collection[str], aliases: dict[str, str] | None = None, imports: str = "") -> BeforeValidator:
    """Return a validator that accepts any spelling of a choice.

    If `imports` is given, an import path is accepted too. It says what the path must name, such as `Class`.
    """

    def chosen(value: Any) -> Any:
        name = str(value).strip()
        if imports and is_import_path(name):
            return name
        name = (aliases or {}).get(as_key(name), name)
        for choice in choices:
            if as_key(choice) == as_key(name):
                return choice
        message = f"found {value!r}. {suggest(name.lower(), choices)}"
        if imports:
            message += f" Code of your own is named as package.module:{imports}"
        raise ValueError(message.rstrip("."))

    return BeforeValidator(chosen)


def _joined(value: Any) -> Any:
    """Join a list into one text, so that it can be a single choice in the space."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _layer_range(text: str) -> range:
    """Return the layers that `6` or `4-8` names. The range is empty if the text is neither."""
    match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", text, re.ASCII)
    if not match:
        return range(0)
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _layers_in_order(value: int | str, examples: str) -> int | str:
    """Return a single layer's number, or the layers in order with commas between them."""
    ranges = [_layer_range(part) for part in str(value).replace(" ", "").split(",")]
    layers = sorted(set[int]().union(*ranges))
    if not all(ranges) or layers[-1] == 0:
        raise ValueError(f"found {value!r}. Give a layer from 1, or a mix of them such as {examples}")
    if len(layers) == 1:
        return layers[0]
    return ",".join(map(str, layers))


class SplitShares(Section):
    """`data.split_shares`: the sizes of the splits that are drawn for a corpus that has none."""

    dev: float = Field(0.15, gt=0, le=0.5)
    """The share of the corpus that a drawn dev split takes."""
    test: float = Field(0.15, ge=0, le=0.5)
    """The share that a drawn test split takes. At the default, it grows to five speakers a group where the corpus can
    spare them. With 0, nothing can be confirmed.
    """

    @model_validator(mode="after")
    def _leaves_enough_to_train_on(self) -> Self:
        if self.dev + self.test > 0.8:
            raise ValueError(f"dev and test take {self.dev + self.test:.0%} together. Leave at least 20% to train on")
        return self


class WindowLengths(Section):
    """`data.window`: how a long recording is cut.

    A run measures any length that is not set on its training split, and its exports keep both lengths.
    """

    typical_seconds: float | None = Field(None, ge=0.5, le=MAX_CLIP_SECONDS)
    """The length that a window aims at."""
    longest_seconds: float | None = Field(None, ge=1, le=MAX_CLIP_SECONDS)
    """A recording that is longer than this is cut into windows."""


class Data(Section):
    """`data`: the corpus, its groups and its splits."""

    manifest: Annotated[list[str], Listed] = []
    """One or more manifests, which are read as one corpus."""
    root: str | None = None
    """The folder in which to look for audio that has moved."""
    columns: dict[Column, str | None] = {}
    """The header to take for each column, such as `{label: EmoClass}`. Null drops the column."""
    group: Annotated[list[Attribute], Listed, Field(min_length=1)] = ["gender"]
    """The columns whose values are compared. `age:30,50` cuts a number into bands."""
    stratum: Annotated[list[Attribute], Listed, Field(min_length=1)] = ["language"]
    """The columns within which groups are compared."""
    labels: Annotated[Annotated[list[Label], Field(min_length=2)] | None, _unset_by("all")] = None
    """The labels to keep, after renaming. By default all are kept."""
    label_map: dict[Label, Label] = {}
    """Renames labels, such as `{happy: joy}`."""
    group_map: dict[Label, Label] = {}
    """Renames groups, such as `{femal: female}`. A key may name its column, as `gender:0` does."""
    train_group: Label | None = None
    """The only group to train on. By default all are trained on."""
    swap_words: dict[Label, str] = {}
    """The user's own lists of gendered words, as a table for each language."""
    split_seed: int = Field(0, ge=0)
    """The seed with which splits and folds are drawn."""
    split_shares: SplitShares = SplitShares()
    """The sizes of drawn splits."""
    folds: Annotated[int | Column | None, Off] = None
    """For cross-validation, how many folds to draw, or the column that gives them."""
    min_seconds: float = Field(0.1, ge=0.05)
    """Clips that are shorter than this are left out."""
    max_seconds: float = Field(MAX_CLIP_SECONDS, ge=1, le=MAX_CLIP_SECONDS)
    """The most audio that a model hears at once."""
    long_clips: Annotated[Literal["split", "skip"], Lower] = "split"
    """Whether a recording longer than `max_seconds` is split into windows or left out."""
    window: WindowLengths = WindowLengths()
    """The lengths of those windows."""
    speech_only: bool = True
    """Whether a clip without speech is left out of training and gets no label. Turn it off for cries or laughter."""
    max_unusable: float = Field(0.05, ge=0, le=1)
    """A run refuses a corpus in which a larger share of the clips is unusable."""

    @property
    def window_lengths(self) -> tuple[float, float]:
        """The length that a window aims at, and the most that is heard at once, both in seconds."""
        longest = min(self.window.longest_seconds or MAX_CLIP_SECONDS, self.max_seconds)
        return min(self.window.typical_seconds or UNTRAINED_WINDOW_SECONDS, longest), longest

    @field_validator("folds")
    @classmethod
    def _is_a_count_or_a_column(cls, value: int | str | None) -> int | str | None:
        if isinstance(value, str) and value.isdecimal() and value.isascii():
            value = int(value)
        is_count = isinstance(value, int) and value >= 2
        is_column = isinstance(value, str) and any(map(str.isalpha, value))
        if value is None or is_count or is_column:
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
    """`model.lora`: the adapter that a trial trains."""

    r: int = Field(16, ge=1)
    """The adapter's rank."""
    alpha: float = Field(32.0, gt=0)
    """The adapter's scale."""
    dropout: float = Field(0.05, ge=0, lt=1)
    """The adapter's dropout."""
    targets: Annotated[str | None, BeforeValidator(_joined)] = None
    """The ends of the names of the layers to adapt, such as `[q_proj, v_proj]`. By default, all linear layers."""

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
    """`model.probe`: the `probe` backbone, and the frozen probe that a fine-tuned trial may start from."""

    decay: float | None = Field(None, gt=0)
    """The probe's weight decay. If it is not set, a search tries 0.3, 0.1 and 0.03, and a single trial takes 0.1."""
    layers: Annotated[Literal["all", "lower", "upper", "last"], Lower] = "all"
    """Which of `model.encoder_layers` the probe hears: all, the lower two thirds, the upper half or the last."""
    pooling: Annotated[Literal["mean_deviation", "mean"], Lower] = "mean_deviation"
    """Whether the probe hears the deviation of a clip's features as well as their mean."""
    speech_weight: float = Field(1.0, ge=0)
    """How much the speech counts in a probe that reads words. With 0, it only reads."""
    words_weight: float = Field(0.0, ge=0)
    """How much the words count in the probe of a `multimodal` model. With 0, it reads none."""
    words_layers: Annotated[int | str | None, BeforeValidator(_joined)] = None
    """The layers of `model.lm` that the probe reads. By default they are 8 and 12 of 30, or as far into another."""
    words_language: Annotated[str | None, Lower] = None
    """The language in which a missing transcript is made, such as `en`. By default, Whisper tells it for each clip."""
    encoder_of: Annotated[str, _one_of(FINE_TUNED, imports="Class")] = "composed"
    """With `model.backbone=probe`, the backbone whose encoder the probe hears."""

    @field_validator("words_layers")
    @classmethod
    def _are_layers(cls, value: int | str | None) -> int | str | None:
        return None if value is None else _layers_in_order(value, "[8, 12] or 8-12")


class Model(Section):
    """`model`: the backbone, and which parts of it are trained."""

    backbone: Annotated[str, _one_of(BACKBONES, imports="Class")] = "composed"
    """The kind of model: one of `BACKBONES`, or the import path of the user's own class."""
    name: str | None = None
    """The repository or folder of a backbone that is one whole model, such as Qwen or Voxtral."""
    encoder: str = "openai/whisper-tiny"
    """The speech encoder of `composed` or `classifier`."""
    encoder_layers: Annotated[int | str | None, BeforeValidator(_joined)] = None
    """The encoder's layers that are heard: `6`, `4-8`, a list or `all`. By default, the last."""
    window_seconds: int = Field(10, ge=1, le=30)
    """A Whisper `classifier` pads clips to this length, and hears no longer window."""
    lm: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The language model of `composed`."""
    lm_layers: Annotated[int | None, Field(ge=1), _unset_by("all")] = 2
    """How many of the language model's first layers are kept. Null keeps all."""
    linear_head: Annotated[Literal["start", "reference"] | None, Lower] = None
    """Whether fine-tuned trials `start` from a probe, or train from scratch with the probes as a `reference`."""
    probe: Probe = Probe()
    """The settings of a probe."""
    audio_tokens: int = Field(3, ge=1, le=128)
    """The number of parts into which `composed` averages a clip."""
    modality: Annotated[Literal["unimodal", "multimodal"], Lower] = "unimodal"
    """`unimodal` hears only the audio, and `multimodal` also reads the transcript."""
    prompt: str | None = Field(None, min_length=1)
    """A question to ask the model in place of the default one."""
    max_transcript_tokens: int = Field(128, ge=1)
    """Longer transcripts are cut to this many tokens."""
    answer_loss: Annotated[Literal["vocabulary", "labels"], Lower] = "vocabulary"
    """A loss over the whole `vocabulary` suits `generate`, and one over the `labels` is cheaper."""
    answer_spelling: Annotated[Literal["shortest"] | None, Lower] = None
    """By default the labels are spelt as a reply would begin. `shortest` takes any spelling that has single tokens."""
    dtype: Annotated[Literal["float32", "bfloat16"], Lower] = "float32"
    """The precision of the frozen weights."""
    load_in_4bit: bool = False
    """Whether the frozen weights are quantised to 4 bits, as in QLoRA."""
    gradient_checkpointing: bool | None = None
    """Whether activations are computed again in the backward pass. By default, in as few layers as memory allows."""
    train_projector: bool = False
    """Whether a published model's projector is trained too."""
    train_encoder: bool = False
    """Whether LoRA is added to the encoder too. The cache of features is then bypassed."""
    lora: Lora = Lora()
    """The settings of the adapter."""

    @property
    def starts_from_head(self) -> bool:
        """Whether trials start from a probe. A published speech-LLM never does, to keep its adapters plain."""
        return self.linear_head == "start" and (self.backbone in ON_ANY_ENCODER or self.backbone not in BACKBONES)

    @property
    def reads_words(self) -> bool:
        """Whether it is, or starts from, a probe that reads transcripts with a frozen language model."""
        has_a_probe = self.backbone == "probe" or self.starts_from_head
        is_asked = self.modality == "multimodal" and self.probe.words_weight > 0
        return is_asked and has_a_probe and self.encoder_backbone == "composed"

    @property
    def encoder_backbone(self) -> str:
        """The backbone that loads the encoder. A probe borrows another's."""
        return self.probe.encoder_of if self.backbone == "probe" else self.backbone

    @field_validator("encoder_layers")
    @classmethod
    def _are_layers(cls, value: int | str | None) -> int | str | None:
        """Return `all`, a single layer's number, or the layers in order with commas between them."""
        if value is None:
            return None
        if str(value).strip().lower() == "all":
            return "all"
        return _layers_in_order(value, "[4, 6, 8], 4-8 or all")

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
        if self.backbone == "probe" and self.modality == "multimodal" and not self.reads_words:
            raise ValueError(
                "model.modality is multimodal, but this probe reads no words. Set model.probe.words_weight=1, or "
                "leave model.modality out and let the search try probes.modalities"
            )
        if self.backbone in ("classifier", "probe"):
            if (self.modality == "multimodal" and not self.reads_words) or self.load_in_4bit:
                key = "load_in_4bit" if self.load_in_4bit else "modality multimodal"
                raise ValueError(f"model.{key} needs a language model, but model.backbone is {self.backbone}")
            if self.lora.targets and not self.train_encoder:
                raise ValueError("model.lora.targets of a classifier are in its encoder. Set model.train_encoder")
        return self


class Train(Section):
    """`train`: how a trial is optimised."""

    epochs: int = Field(6, ge=1)
    """The number of passes over the training split."""
    batch_size: int = Field(64, ge=1)
    """The utterances in one step, over all workers."""
    learning_rate: float = Field(2e-3, gt=0)
    """The optimiser's rate. The default suits `composed`."""
    weight_decay: float = Field(0.01, ge=0)
    """How strongly the trained weights are shrunk."""
    max_grad_norm: float = Field(1.0, ge=0)
    """The norm to which gradients are clipped. 0 turns clipping off."""
    optimizer: Annotated[Literal["adamw", "sgd"], Lower] = "adamw"
    """The update rule."""
    schedule: Annotated[Literal["constant", "linear", "cosine"], Lower] = "constant"
    """Whether the learning rate stays constant, or how it falls to 0."""
    warmup_steps: int = Field(0, ge=0)
    """The number of steps over which the learning rate rises at first."""
    gender_swap: float = Field(0.0, ge=0, le=1)
    """The chance that the gendered words of a transcript are swapped."""
    copies: Annotated[int | None, Field(ge=1, le=8), _unset_by("off", "none", "no", "0")] = None
    """How many altered copies of each training clip are made, with noise, other voices, echo and codecs."""
    eval_every: int | None = Field(None, ge=1)
    """The steps between checkpoints. By default there is one checkpoint an epoch."""
    patience: Annotated[int | None, Field(ge=1), Off] = 5
    """A trial stops after this many evaluations that add nothing to its own front."""
    seed: int = Field(0, ge=0)
    """The seed of the training, which all trials share. With `search.seeds`, repeats take the next ones."""
    weight_average: Annotated[float | str | None, Off] = None
    """Makes checkpoints hold a running average of the weights. It is a decay per step, or a span such as `1 epoch`."""

    @field_validator("weight_average")
    @classmethod
    def _is_a_decay_or_a_span(cls, value: float | str | None) -> float | str | None:
        span = _SPAN.fullmatch(str(value))
        if span and float(span[1]) > 0:
            epochs = float(span[1])
            return "1 epoch" if epochs == 1 else f"{epochs:g} epochs"
        if value is None or (isinstance(value, float) and 0 <= value < 1):
            return value or None
        raise ValueError(f"found {value!r}. Give a decay per step below 1, such as 0.97, or a span, such as `2 epochs`")

    def average_decay(self, epoch_steps: int) -> float | None:
        """Return the running average's decay per step, or None if no average is kept."""
        if isinstance(self.weight_average, str):
            return max(1 - 1 / (float(self.weight_average.split()[0]) * epoch_steps), 0)
        return self.weight_average


class _WithOwnSettings(Section):
    model_config = ConfigDict(extra="allow")  # those of the user's objectives, which `Spec.code` lists


def _objective_section() -> Any:
    """Build the `objective` section from the settings of every objective. A trial reads those of its own mode.

    Those settings are defined in `raysearch.objectives`. Two keys are defined here:

    - `mode` is the objective: `adaptive`, `fixed`, `balanced`, `group_dro`, or the import path of the user's own
    class.
    - `branch_at` is the share of the epochs that trials train in common, before the mode's own term begins to act.
    """
    fields: dict[str, Any] = {"mode": (Annotated[str, _one_of(OBJECTIVES, imports="Class")], "adaptive")}
    fields["branch_at"] = (Annotated[float | None, Field(gt=0, lt=1), Off], None)
    for kind in OBJECTIVES.values():
        for name, field in kind.Settings.model_fields.items():
            _, first_definition = fields.setdefault(name, (field.annotation, field))
            if repr(first_definition) != repr(field):
                raise TypeError(f"Two objectives give objective.{name} different types, limits or defaults.")
    return create_model("ObjectiveSection", __base__=_WithOwnSettings, __module__=__name__, **fields)


ObjectiveSection = _objective_section()


class Probes(Section):
    """`probes`: the first stage of a search. Without a space, it fits only ERM and the corrected probe."""

    trials: int | None = Field(None, ge=1)
    """How many probes a search with `probes.space` fits, references included. The default is 240."""
    space: dict[str, Any] = {}
    """The settings that differ between probes, written like the spec's own `space`."""
    modalities: Annotated[list[Annotated[Literal["speech", "words", "both"], Lower]], Listed, Field(min_length=1)] = [
        "speech"
    ]
    """What the probes may use, of `speech`, `words` and `both`. The folds decide among those that are listed."""


class Search(Section):
    """`search`: how settings are drawn, and how checkpoints are judged."""

    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """The budget of fine-tuned trials, references included. The default is 24, or the whole grid."""
    sampler: Annotated[Literal["tpe", "random", "grid"], Lower] = "tpe"
    """How settings are drawn from the space. `grid` takes lists only."""
    seed: int = Field(0, ge=0)
    """The sampler's seed."""
    seeds: int = Field(1, ge=1, le=20)
    """With how many seeds each fine-tuned setting is trained. The repeats come on top of `search.trials`."""
    score: Annotated[str, _one_of(SCORES, SCORE_ALIASES)] = "wf1"
    """The score to maximise."""
    gap: Annotated[str, _one_of(MEASURES, MEASURE_ALIASES, imports="function")] = "avg_gap"
    """The gap to minimise: the name of a measure, or the import path of the user's own function."""
    class_mix: Annotated[Literal["observed", "equal"], Lower] = "observed"
    """`equal` weighs every group to the same class shares, and `observed` does not."""
    select: Annotated[Literal["knee", "no_cost"], Lower] = "knee"
    """The rule that chooses a checkpoint when no limits are given."""
    include: list[dict[str, Any]] = []
    """Settings to try first, such as `[{objective.mode: balanced}]`."""
    min_wf1: float | None = Field(None, ge=0, le=100)
    """A checkpoint with a lower score counts as collapsed."""
    max_hours: Annotated[float | None, Field(gt=0), Off] = None
    """A limit on the wall time, over all starts of the run. Raise it to go on."""
    early_stopping: bool = False
    """Whether trials that are behind are stopped, at the risk of losing a slow starter."""
    share: bool = True
    """Whether training that is identical between trials is done only once."""
    prune: bool = True
    """Whether the weights of checkpoints far from the front are deleted."""
    callbacks: dict[str, dict[str, Any]] = {}
    """Tune's loggers with their arguments, such as `{wandb: {project: ser}}`. They are never stored."""


class Code(Section):
    """What was found when a piece of the user's code was imported. With it, a run can be read without that code."""

    digest: str
    """A hash of the code."""
    settings: dict[str, Literal["int", "float", "other"]] = {}
    """For an objective, the kind of each of its settings."""


class Resources(Section):
    """`resources`: the hardware that a trial takes, and how it uses it."""

    workers_per_trial: int = Field(1, ge=1)
    """The number of data-parallel processes in a trial."""
    cpus_per_worker: int = Field(1, ge=1)
    """The cores of each worker, and so its threads."""
    gpus_per_worker: float | None = Field(None, ge=0, le=1)
    """The GPUs of each worker: by default 1, if there are any. A fraction lets trials share a GPU."""
    max_concurrent_trials: int | None = Field(None, ge=1)
    """The most trials that run at once: by default, as many as fit. Lower it if memory is short."""
    zero_stage: int = Field(2, ge=0, le=3)
    """DeepSpeed's ZeRO stage."""
    offload_optimizer: bool = False
    """Whether Adam's state is kept on the CPU."""
    micro_batch_size: int | None = Field(None, ge=1)
    """The most utterances in one forward pass. By default, as many as memory allows."""
    checkpoint_minutes: float = Field(10.0, gt=0)
    """The time between saves of the training state within an epoch."""
    hang_minutes: float = Field(30.0, gt=0)
    """How long a worker may make no progress, loading included, before it counts as hung."""
    deepspeed: dict[str, Any] = {}
    """Further DeepSpeed settings, except those that other keys decide."""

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
        for key, deciding_key in _DERIVED_DEEPSPEED_KEYS.items():
            if key in given:
                raise ValueError(f"resources.deepspeed.{key} is derived from {deciding_key}. Set that instead")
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
