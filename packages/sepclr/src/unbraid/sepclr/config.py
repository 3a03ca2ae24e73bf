"""Settings and presets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Le, Lt, MinLen
from pydantic import BeforeValidator

from unbraid.shared.config import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Seed,
    Settings,
    TrainConfig,
    Whole,
    refuse_broken,
)
from unbraid.shared.errors import InputError, Limits

__all__ = ["PRESETS", "Columns", "SepCLRConfig"]


def _as_names(value: Any) -> tuple[str, ...]:
    single = isinstance(value, str) or not hasattr(value, "__iter__")
    return (str(value),) if single else tuple(map(str, value))


_Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
_Layers = Annotated[tuple[Count, ...], MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class Columns(Settings):
    """What the columns of the data mean."""

    group: str | None = None
    """The column of groups. By default the one called group, or an array file's labels."""
    background: _Names = ()
    """The group or groups of controls; all others are target. By default control, or label 0."""
    id: str | None = None
    """The column that names each row. By default the one called id, else paths or row numbers."""
    subject: str | None = None
    """The column of people or animals, whose rows stay together. By default the one so called."""
    subject_pattern: str | None = None
    """A regular expression for the part of that column that names the subject, such as '[^_]+'."""
    features: _Names = ()
    """The columns to learn from. By default all the other numeric ones."""
    path: str | None = None
    """The column of image or NIfTI paths, relative to the table. By default the one so called."""
    covariates: _Names = ()
    """Columns that belong to the common space, such as site or age. They are only probed."""
    probe: _Names = ()
    """Columns that belong to the salient space, such as a subtype. They are only probed."""
    attributes: _Names = ()
    """Columns that supervise training: each gets one salient coordinate of its own."""
    categorical: _Names = ()
    """Which of those three hold categories although they are numbers."""
    split_column: str | None = None
    """A column that says train on the rows to train on. By default subjects are drawn by lot."""

    def columns(self) -> "Columns":
        """These settings alone."""
        return Columns(**{field.name: getattr(self, field.name) for field in fields(Columns)})

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.subject_pattern or "")
        except re.error as error:
            raise InputError(f"--subject-pattern is not a regular expression: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class SepCLRConfig(TrainConfig, Columns):
    """How the two spaces are learned. The defaults are those of the photos-cpu preset."""

    FREE_ON_RESUME: ClassVar[frozenset[str]] = TrainConfig.FREE_ON_RESUME | {"epochs"}
    ESSENTIAL: ClassVar[tuple[str, ...]] = (
        *("group", "background", "subject", "covariates", "probe"),
        *("steps", "seed", "device"),
    )
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **TrainConfig.SECTIONS,
        "group": "column",
        "epochs": "optimiser",
        "hold_out": "data",
        "objective": "loss",
        "common_dim": "model",
        "crop_area": "augmentation",
        "max_voxels": "data",
    }

    steps: Count = 2000
    epochs: Positive | None = None
    """Set the steps from this many passes over the training rows. --steps overrides it."""
    batch_size: Annotated[int, Ge(4)] = 128
    """Samples in one forward pass: half background and half target."""
    learning_rate: Positive = 6e-3
    weight_decay: NonNegative = 0.2
    warmup_steps: Whole = 50
    max_grad_norm: Positive | None = None
    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.25
    """The share of subjects kept out of training, on which all scores are taken."""

    split_seed: Seed = 0
    """Sets who is held out. It is apart from --seed, so that seeds can be compared on one split."""

    objective: Literal["sepclr", "simclr", "simclr-supcon"] = "sepclr"
    """simclr learns one space from both groups; simclr-supcon learns s from the group label."""
    independence: Literal["kjem", "none", "kmi", "mmd", "tc", "club", "vub", "l1out"] = "kjem"
    """The term that keeps the two spaces apart."""
    direction: Literal["c-to-s", "s-to-c", "both"] = "both"
    """Which code predicts the other, for club, vub and l1out."""
    common_weight: NonNegative = 1.0
    """λ_C, on the common space's alignment and uniformity."""
    salient_weight: NonNegative = 10.0
    """λ_S, on the salient space's."""
    infoless_weight: NonNegative = 100.0
    """β, on keeping the background's salient codes at zero."""
    independence_weight: NonNegative = 20.0
    """λ, on the independence term."""
    attribute_weight: NonNegative = 100.0
    """On the terms of --attributes, which replace λ_S's and β's."""
    anchor_weight: NonNegative = 1000.0
    """On pulling each of those coordinates straight towards its attribute. The paper has 0."""
    scale_attributes: bool = True
    """Bring numeric --attributes to 0..1 first, the scale that their kernel expects."""
    tau: Positive = 0.5
    """The variance of the kernel."""
    positives: Count = 1
    """Positive views of each sample, beside the first."""

    common_dim: Count = 32
    """Dimensions of the common code."""
    salient_dim: Count = 32
    """Dimensions of the salient code. With --attributes it is their number."""
    projector_width: Whole = 0
    """The hidden width of the projectors, after which the losses apply. 0 leaves them out."""
    encoder: Literal["conv", "resnet18", "frozen", "mlp"] = "conv"
    """conv is for images and volumes, mlp for tables; frozen is an MLP on --backbone's features."""
    widths: _Layers = (32, 64, 128, 128)
    """The layers of conv, mlp and frozen."""
    strides: _Layers = (2, 2, 1, 2)
    """The strides of conv's layers."""
    grid: Count = 1
    """Cells a side that conv pools onto. Above 1 the code can say where things are."""
    small_stem: bool = False
    """Give resnet18 a 3x3 stem, for images of about 32 pixels."""
    pretrained: str | None = None
    """Start resnet18 from a hub id, such as timm/resnet18.a1_in1k, or a local folder."""
    backbone: str = "facebook/dinov2-small"
    """The hub id or folder of frozen's DINO or DINOv2."""
    backbone_size: Count = 224
    """Pixels a side of the images that it sees."""
    image_size: Annotated[int, Ge(4)] = 32
    """Images and volumes are resized to this many pixels a side."""
    view_size: Annotated[int, Ge(4)] | None = None
    """Pixels a side that the encoder sees, after cropping. By default --image-size."""

    crop_area: Annotated[float, Ge(0.01), Le(1)] = 0.4
    """The least share of an image that a crop keeps."""
    flip: bool = True
    """Mirror half of the images."""
    degrees: NonNegative = 0.0
    """The most that images and volumes are turned."""
    shift: Fraction = 0.0
    """The furthest that they are moved, as a share of the side."""
    jitter: Fraction = 0.2
    """The most that brightness, contrast and saturation change; hue, a quarter of it."""
    grey: Fraction = 0.1
    """How often the colour is removed."""
    noise: NonNegative = 0.0
    """The standard deviation of added noise."""
    mask: Fraction = 0.0
    """How often a table's cell is set to its column's mean."""
    redraw: Fraction = 0.0
    """How often a table's cell is taken from another row of its group."""
    borrow: NonNegative = 0.7
    """The salient encoder's views get this much of the difference between two controls."""

    max_voxels: Count = Limits.max_voxels
    """Refuse a volume with more voxels than this."""
    max_cells: Count = Limits.max_cells
    """Refuse a table with more cells than this."""

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed. New `steps` take the place of any `epochs`.

        Args:
            **changes: The new value of each field.

        Returns:
            The copy.
        """
        return super().replace(**({"epochs": None} if "steps" in changes else {}) | changes)

    def memory_advice(self) -> str:
        """Which flags help when memory runs out. Accumulating would not: the terms need pairs."""
        return (
            f"Lower --batch-size (now {self.batch_size}), --view-size or --image-size, use "
            "--precision bf16, or share the batch among more GPUs."
        )

    def check(self, kind: str) -> None:
        """Refuse settings that cannot go together, or with this `kind` of data.

        Args:
            kind: `table`, `images` or `volumes`.
        """
        suited = {"table": ["mlp"], "volumes": ["conv"], "images": ["conv", "resnet18", "frozen"]}
        rules = {
            f"--encoder {self.encoder} cannot read {kind} data. Use {' or '.join(suited[kind])}, "
            "or leave --preset out.": self.encoder not in suited[kind],
            "--widths and --strides must be equally long.": (
                self.encoder == "conv" and len(self.widths) != len(self.strides)
            ),
            "--pretrained needs --encoder resnet18 and --no-small-stem.": (
                self.pretrained is not None and (self.encoder != "resnet18" or self.small_stem)
            ),
            "--backbone needs --encoder frozen.": (
                self.backbone != SepCLRConfig.backbone and self.encoder != "frozen"
            ),
            "--no-scale-attributes needs --anchor-weight 0.": (
                not self.scale_attributes and self.anchor_weight > 0
            ),
            "--attributes needs --objective sepclr.": (
                bool(self.attributes) and self.objective != "sepclr"
            ),
        }
        refuse_broken(rules)


_PHOTOS = SepCLRConfig()
_MEDICAL = _PHOTOS.replace(
    image_size=64,
    widths=(16, 32, 32, 64, 128),
    strides=(2, 2, 1, 2, 2),
    grid=4,
    steps=300,
    batch_size=64,
    validate_every=100,
    infoless_weight=10,
    borrow=0.3,
    crop_area=0.8,
    flip=False,
    degrees=10,
    shift=0.05,
    jitter=0.3,
    grey=0,
    noise=0.02,
)
_RESNET = {"encoder": "resnet18", "batch_size": 256, "workers": 4}
_GPU = _RESNET | {"image_size": 160, "view_size": 128, "steps": 10_000, "learning_rate": 1e-3}
# Every setting of the paper's model is given, so that tuning a default leaves it as it is.
_PAPER: dict[str, Any] = {
    "objective": "sepclr",
    "independence": "kjem",
    "common_weight": 1,
    "independence_weight": 10,
    "attribute_weight": 100,
    "anchor_weight": 0,
    "tau": 0.5,
    "positives": 1,
    "encoder": "resnet18",
    "projector_width": 128,
    "borrow": 0,
    "accumulate": 1,
    "learning_rate": 3e-4,
    "weight_decay": 0,
    "warmup_steps": 0,
    "schedule": "constant",
    "max_grad_norm": None,
    "workers": 4,
}
_PAPER_PHOTOS: dict[str, Any] = _PAPER | {
    "epochs": 250,
    "salient_weight": 1000,
    "infoless_weight": 1000,
    "pretrained": None,
    "crop_area": 0.2,
    "flip": True,
    "degrees": 0,
    "shift": 0,
    "jitter": 0.4,
    "grey": 0.2,
    "noise": 0,
}
_PAPER_MEDICAL: dict[str, Any] = _PAPER | {
    "epochs": 200,
    "batch_size": 256,
    "salient_weight": 1,
    "common_dim": 32,
    "salient_dim": 32,
    "pretrained": "timm/resnet18.a1_in1k",
    "small_stem": False,
    "image_size": 256,
    "view_size": 224,
    "crop_area": 0.8,
    "flip": False,
    "degrees": 10,
    "shift": 0,
    "jitter": 0.3,
    "grey": 0,
    "noise": 0,
}

PRESETS: Mapping[str, SepCLRConfig] = MappingProxyType(
    {
        "photos-cpu": _PHOTOS,
        "photos-gpu": _PHOTOS.replace(**_GPU),
        "medical-cpu": _MEDICAL,
        "medical-gpu": _MEDICAL.replace(**_GPU),
        "volumes-cpu": _MEDICAL.replace(
            image_size=32,
            widths=(16, 32, 64, 64),
            strides=(2, 2, 1, 2),
            batch_size=32,
            jitter=0.1,
            steps=600,
        ),
        "volumes-gpu": _MEDICAL.replace(
            image_size=96, widths=(32, 64, 128, 256, 256), batch_size=32, jitter=0.1, steps=10_000
        ),
        "table": _PHOTOS.replace(
            encoder="mlp",
            widths=(128,),
            common_dim=16,
            salient_dim=8,
            steps=500,
            weight_decay=0,
            independence_weight=10,
            learning_rate=1e-2,
            infoless_weight=30,
            validate_every=100,
            redraw=0.1,
            noise=0.5,
        ),
        "digits-on-cifar": SepCLRConfig(
            **_PAPER_PHOTOS,
            batch_size=512,
            common_dim=32,
            salient_dim=32,
            small_stem=True,
            image_size=32,
            view_size=24,
        ),
        "celeba": SepCLRConfig(
            **_PAPER_PHOTOS,
            batch_size=256,
            common_dim=16,
            salient_dim=16,
            small_stem=False,
            image_size=160,
            view_size=128,
        ),
        "chexpert": SepCLRConfig(**_PAPER_MEDICAL, infoless_weight=10),
        "odir": SepCLRConfig(**_PAPER_MEDICAL, infoless_weight=100),
    }
)
"""Named settings. `train` picks among the first seven by the data and the device."""
