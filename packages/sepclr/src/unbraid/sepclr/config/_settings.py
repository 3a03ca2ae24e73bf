"""The settings of a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Gt, Le, Lt, MinLen

from unbraid.sepclr.config._columns import Columns
from unbraid.shared.config import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Seed,
    TrainConfig,
    Whole,
    refuse_broken,
)
from unbraid.shared.errors import Limits

_Layers = Annotated[tuple[Count, ...], MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class SepCLRConfig(TrainConfig, Columns):
    """How the two spaces are learned. The defaults are those of the photos-cpu preset."""

    FREE_ON_RESUME: ClassVar[frozenset[str]] = TrainConfig.FREE_ON_RESUME | {
        "epochs",
        "folds",
        "cache",
    }
    ESSENTIAL: ClassVar[tuple[str, ...]] = (
        *("group", "background", "subject", "covariates", "probe"),
        *("steps", "seed", "device"),
    )
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **TrainConfig.SECTIONS,
        "transpose": "data",
        "group": "column",
        "epochs": "optimiser",
        "hold_out": "data",
        "method": "model",
        "objective": "loss",
        "direction": "ablation",
        "common_weight": "contrastive, cohort, ablation",
        "common_dim": "model",
        "trained_share": "cohort, ablation",
        "widths": "model",
        "backbone": "backbone",
        "image_size": "model",
        "crop_area": "augmentation",
        "cache": "data",
    }
    RECIPES: ClassVar[Mapping[str, str]] = {
        **{name: f"unbraid.sepclr.recipes.{name}" for name in ("contrastive", "cohort", "linear")},
        "ablation": "unbraid.sepclr.experiments.ablations",
        "sepvae": "unbraid.sepclr.experiments.sepvae",
    }

    steps: Count = 2000
    epochs: Positive | None = None
    """Set the steps from this many passes over the training rows. --steps overrides it."""
    batch_size: Annotated[int, Ge(4)] = 128
    """Samples in one forward pass."""
    background_share: Annotated[float, Gt(0), Lt(1)] = 0.5
    """The share of each batch that is background. The rest is target."""
    learning_rate: Positive = 6e-3
    weight_decay: NonNegative = 0.2
    warmup_steps: Whole = 50
    max_grad_norm: Positive | None = None
    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.25
    """The share of subjects kept out of training, on which all scores are taken."""

    split_seed: Seed = 0
    """Sets who is held out. It is apart from --seed, so that seeds can be compared on one split."""
    folds: Whole = 0
    """Also cross-validate in this many folds of subjects, so that each is scored once."""
    transform: Literal["auto", "counts", "log", "none"] = "auto"
    """What is done to a table before it is scaled. auto takes logs of counts and of skewed columns;
    counts, log and none say which."""

    method: Literal["sepclr", "pca", "cpca", "gcpca", "linear"] = "sepclr"
    """Or a rival: PCA, contrastive or generalised contrastive PCA, or residual's linear start."""
    objective: Literal["sepclr", "simclr", "simclr-supcon", "sepvae"] = "sepclr"
    """simclr learns one space from both groups; simclr-supcon learns s from the group label; sepvae
    learns both by drawing the samples again."""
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
    encoder: Literal["conv", "plain", "resnet18", "frozen", "patches", "mlp", "residual"] = "conv"
    """conv is for images and volumes, plain is the authors' conv net, and frozen is an MLP on
    --backbone's features. patches pools those of its patches that controls never have. For tables
    there are mlp, and residual: a linear map of whitened rows that an MLP corrects."""
    trained_share: Fraction = 0.1
    """residual's share of the trained code in the salient one. The rest is its linear start."""
    widths: _Layers = (32, 64, 128, 128)
    """The layers of conv, plain, frozen, mlp and residual."""
    strides: _Layers = (2, 2, 1, 2)
    """The strides of conv's layers."""
    grid: Count = 1
    """Cells a side that conv pools onto. Above 1 the code can say where things are."""
    batch_norm: bool = False
    """Give plain a batch norm after each convolution. conv always has one."""
    small_stem: bool = False
    """Give resnet18 a 3x3 stem, for images of about 32 pixels."""
    pretrained: str | None = None
    """Start resnet18 from a hub id, such as timm/resnet18.a1_in1k, or a local folder."""
    backbone: str = "facebook/dinov2-small"
    """The hub id or folder of the frozen DINO or DINOv2."""
    frozen_common: bool = False
    """After training, take c from --backbone's features, less what s tells of them."""
    removal_steps: Whole = 0
    """With --frozen-common: train the decoder of `counterfactual` for this many steps, such as
    1500, and show the backbone each image without its salient part."""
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

    cache: bool = True
    """Keep resized images and features on the disk. With --no-cache each step computes them."""
    max_voxels: Count = Limits.max_voxels
    """Refuse a volume with more voxels than this."""
    max_cells: Count = Limits.max_cells
    """Refuse a table with more cells than this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cache and self.encoder in {
            "frozen",
            "patches",
        }:  # a loader's worker cannot run the backbone
            object.__setattr__(self, "workers", 0)

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed. New `steps` take the place of any `epochs`.

        Args:
            **changes: The new value of each field.

        Returns:
            The copy.
        """
        return super().replace(**({"epochs": None} if "steps" in changes else {}) | changes)

    @property
    def recipe(self) -> str:
        """The model that these settings describe."""
        if self.method != "sepclr":
            return "linear"
        if self.objective == "sepvae":
            return "sepvae"
        if self.objective != "sepclr" or self.independence not in {"kjem", "none"}:
            return "ablation"
        return "cohort" if self.encoder in {"residual", "patches"} else "contrastive"

    @property
    def rigid(self) -> bool:
        """Whether the salient code is linear in the input, or nearly so."""
        return self.method != "sepclr" or self.encoder in {"residual", "patches"}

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
        suited = {
            "table": ["residual", "mlp"],
            "volumes": ["conv"],
            "images": ["patches", "conv", "plain", "resnet18", "frozen"],
        }
        rules = {
            f"--encoder {self.encoder} cannot read {kind} data. Use {' or '.join(suited[kind])}, "
            "or leave --preset out.": self.encoder not in suited[kind],
            "--widths and --strides must be equally long.": (
                self.encoder == "conv" and len(self.widths) != len(self.strides)
            ),
            "--encoder plain halves the image for all but the last of --widths, so give fewer.": (
                self.encoder == "plain"
                and (self.view_size or self.image_size) < 2 ** (len(self.widths) - 1)
            ),
            "--pretrained needs --encoder resnet18 and --no-small-stem.": (
                self.pretrained is not None and (self.encoder != "resnet18" or self.small_stem)
            ),
            "--backbone needs --encoder patches or frozen, or --frozen-common.": (
                self.backbone != SepCLRConfig.backbone
                and not (self.encoder in {"frozen", "patches"} or self.frozen_common)
            ),
            "--frozen-common is for images, beside an --encoder of conv or resnet18.": (
                self.frozen_common and (kind != "images" or self.encoder in {"frozen", "patches"})
            ),
            "--removal-steps needs --frozen-common, and an --objective with two spaces.": (
                self.removal_steps > 0 and (not self.frozen_common or self.objective == "simclr")
            ),
            "--no-scale-attributes needs --anchor-weight 0.": (
                not self.scale_attributes and self.anchor_weight > 0
            ),
            "--folds must be 2 or more.": self.folds == 1,
            "--folds needs a --hold-out above 0, for the report's pictures.": (
                self.folds > 0 and not (self.hold_out or self.split_column)
            ),
            "--adjust and --transform are for tables of features.": (
                kind != "table" and (bool(self.adjust) or self.transform != "auto")
            ),
            f"--method {self.method} has no --attributes or --objective.": (
                self.method != "sepclr" and (bool(self.attributes) or self.objective != "sepclr")
            ),
            "--attributes and --objective need --encoder mlp, as in the preset table.": (
                self.encoder == "residual" and (bool(self.attributes) or self.objective != "sepclr")
            ),
            "--attributes and --objective need another --encoder than patches.": (
                self.encoder == "patches" and (bool(self.attributes) or self.objective != "sepclr")
            ),
            "--objective sepvae draws tables and images, and no volumes or frozen features.": (
                self.objective == "sepvae" and (kind == "volumes" or self.encoder == "frozen")
            ),
            "--attributes needs --objective sepclr.": (
                bool(self.attributes) and self.objective != "sepclr"
            ),
        }
        refuse_broken(rules)
