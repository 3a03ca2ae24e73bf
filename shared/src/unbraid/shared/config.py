"""Settings that every method has. This module is light enough for `--help` to import."""

import dataclasses
import difflib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Le, Lt
from pydantic import ConfigDict, TypeAdapter, ValidationError

from unbraid.shared.errors import InputError, Limits

T = TypeVar("T")

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Seed = Annotated[int, Ge(0), Lt(2**32)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Le(1)]


LONG_RUN: Mapping[str, Any] = {
    "checkpoint_every": 2500,
    "validate_every": 2500,
    "log_every": 100,
    "workers": 4,
}
"""Intervals and workers for a run of days on a GPU. They change no result."""


Precision = Literal["auto", "fp32", "bf16", "fp16"]


def flag(field: str) -> str:
    """The command-line spelling of a field."""
    return "--" + field.replace("_", "-")


def choose(what: str, name: str, choices: Mapping[str, T]) -> T:
    """Look up the `name` given for the flag `what`, or list those that exist."""
    if name not in choices:
        raise InputError(f"{what}: there is no {name!r}. Choose from {', '.join(choices)}.")
    return choices[name]


def refuse_broken(rules: Mapping[str, bool]) -> None:
    """Raise the first message whose rule is broken."""
    for message, broken in rules.items():
        if broken:
            raise InputError(message)


@functools.cache
def _adapters(kind: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(kind, include_extras=True)
    rules = ConfigDict(allow_inf_nan=False)
    return {f.name: TypeAdapter(hints[f.name], config=rules) for f in dataclasses.fields(kind)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass that holds its fields to their annotations."""

    def _fields(self) -> dict[str, TypeAdapter[Any]]:
        kind: type = type(self)
        return _adapters(kind)

    def __post_init__(self) -> None:
        for name, adapter in self._fields().items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, adapter.validate_python(value))
            except ValidationError as error:
                rule = error.errors()[0]["msg"].replace("Input should", "it should")
                raise InputError(f"{flag(name)} cannot be {value!r}: {rule}.") from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed.

        Args:
            **changes: The new value of each field.

        Returns:
            The copy.
        """
        known = self._fields()
        for name in changes.keys() - known.keys():
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"There is no setting called {name}.{hint}")
        return dataclasses.replace(self, **changes)

    def override(self, **changes: Any) -> Self:
        """As `replace`, but None leaves a field as it is.

        Args:
            **changes: The new value of each field, or None.

        Returns:
            The copy.
        """
        return self.replace(**{name: value for name, value in changes.items() if value is not None})

    def limits(self) -> Limits:
        """The largest inputs that are read: those that are fields here, or else the usual ones."""
        names = (field.name for field in dataclasses.fields(Limits))
        return Limits(**{name: getattr(self, name) for name in names if hasattr(self, name)})


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """How long a model is trained, and from which seed."""

    steps: Count = 1000
    """Optimiser steps. Raise it to train a finished run further."""
    max_minutes: Positive | None = None
    """Stop and save after this long in the training loop. The same command goes on from there."""
    seed: Seed = 0
    """Sets the first weights, the order of the data and all noise."""


@dataclass(frozen=True, kw_only=True)
class OptimiserSettings(Settings):
    """The batches and the learning rate of training by gradients."""

    batch_size: Count = 32
    """Samples in one forward pass, over all processes."""
    accumulate: Count = 1
    """Forward passes whose gradients are averaged into one step."""
    learning_rate: Positive = 1e-3
    """AdamW's peak learning rate."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    warmup_steps: Whole = 0
    """Steps over which the learning rate rises from zero."""
    schedule: Literal["constant", "cosine", "exponential"] = "cosine"
    """How the learning rate falls."""
    half_life: Count = 100_000
    """Steps in which the exponential schedule halves the learning rate."""
    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this norm."""


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Settings):
    """How the training loop loads, logs and saves. None of this changes the result."""

    checkpoint_every: Count = 500
    """Steps between checkpoints."""
    validate_every: Count = 250
    """Steps between passes over the held-out samples."""
    log_every: Count = 25
    """Steps between lines of log.jsonl."""
    tracker: Literal["tensorboard", "wandb"] | None = None
    """Also log to this tracker, which must be installed."""
    compile: bool = False
    """Pass the model through torch.compile. That takes minutes, and may pay in long runs."""
    workers: Whole = 0
    """Processes that load batches; 0 loads them in the training process."""


@dataclass(frozen=True, kw_only=True)
class HardwareSettings(Settings):
    """Where the model runs."""

    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    precision: Precision = "auto"
    """auto is bf16 where the processor has it, fp16 on older GPUs, and fp32 elsewhere."""


@dataclass(frozen=True, kw_only=True)
class FileSettings(Settings):
    """How files are read and written."""

    skip_bad: bool = False
    """Go on without files that cannot be read, and list them."""
    max_pixels: Count = Limits.max_pixels
    """Refuse an image with more pixels than this."""
    overwrite: bool = False
    """Replace files that you have changed, or that Unbraid did not write."""


Groups = tuple[type[Settings], ...]


def field_names(*groups: type[Settings]) -> set[str]:
    """The names of all fields of these groups of settings."""
    return {field.name for group in groups for field in dataclasses.fields(group)}


@dataclass(frozen=True, kw_only=True)
class TrainConfig(FileSettings, HardwareSettings, LoopSettings, OptimiserSettings, RunSettings):
    """How a model is trained, whichever the method.

    A method's config inherits from this, and from one more group of `Settings` for each of its
    subjects. If it can train several models, it has a field `recipe` that names one of `RECIPES`.
    """

    FREE_ON_RESUME: ClassVar[frozenset[str]] = frozenset(
        {"steps", "max_minutes"}
        | field_names(LoopSettings, HardwareSettings, FileSettings)
        | {field.name for field in dataclasses.fields(Limits)}
    )
    """Fields that may differ when a run is resumed."""
    MAIN_FLAGS: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "training": ("steps", "max_minutes", "seed", "device", "skip_bad"),
    }
    """The few fields that `--help` shows when no preset is named, under a heading for each task."""
    RECIPES: ClassVar[Mapping[str, Groups]] = {}
    """The groups of settings that each recipe reads. All read a group that none of them lists."""

    @property
    def recipe(self) -> str:
        """Which of `RECIPES` these settings train."""
        return next(iter(self.RECIPES), "")

    def unread_fields(self) -> set[str]:
        """The fields that belong to other recipes, and have no effect on this one."""
        listed = [group for groups in self.RECIPES.values() for group in groups]
        own = self.RECIPES.get(self.recipe, ())
        return field_names(*listed) - field_names(*own)

    def memory_advice(self) -> str:
        """Which flags help when memory runs out."""
        return (
            f"Lower --batch-size (now {self.batch_size}) and raise --accumulate to match, use "
            "--precision bf16, or lower --image-size."
        )


@dataclass(frozen=True, kw_only=True)
class ChannelSettings(Settings):
    """Which channels and planes of an image are read, and how they are scaled."""

    channel: tuple[str, ...] = ()
    """The channels to use, by name or by number from 1. By default all are overlaid."""
    plane: Literal["auto", "max", "each"] | Count = "auto"
    """Of a stack: its maximum, each plane as an image, or one by its number from 1. auto is the
    maximum over z, and an image for each time, position or plain page."""
    brightness: Literal["auto", "own", "shared", "stored"] = "auto"
    """Stretch each image by its own range, or all by one shared range, or keep the stored values.
    auto is own, but for sepclr it is shared. 8-bit colour photos always stay as they are."""


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    """How a model that finds objects takes its training images."""

    flip: bool = False
    """Also train on mirror images."""
    max_images: Count | None = None
    """Train on a random sample of at most this many images, which bounds the feature cache."""
    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.05
    """The share of the training images, up to 256 of them, kept for the validation curve."""
    split: str | None = None
    """The part of the data to train on, by name. By default, its training part."""
    cache: bool = True
    """Keep features on the disk. With --no-cache they are computed in every step."""
    background_labels: Whole = 1
    """How many of the first labels of array masks are background. Only eval reads them."""
    max_annotation_mb: Count = Limits.max_annotation_mb
    """Refuse a file of annotations that is larger than this many megabytes."""


@dataclass(frozen=True, kw_only=True)
class DiscoveryConfig(ChannelSettings, ImageSettings, TrainConfig):
    """How a model that finds objects is trained."""

    FREE_ON_RESUME: ClassVar[frozenset[str]] = TrainConfig.FREE_ON_RESUME | {"cache"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cache:  # a loader's worker cannot run the backbone
            object.__setattr__(self, "workers", 0)
