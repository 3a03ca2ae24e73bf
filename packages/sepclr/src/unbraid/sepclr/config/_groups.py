"""The settings of a run, in one group for each subject."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen

from unbraid.shared.config import Count, Fraction, NonNegative, Positive, Seed, Settings, Whole
from unbraid.shared.errors import Limits

Encoder = Literal["conv", "plain", "resnet18", "frozen", "patches", "mlp", "residual"]
_Layers = Annotated[tuple[Count, ...], MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """How a cohort is prepared, and who is held out."""

    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.25
    """The share of subjects kept out of training, on which all scores are taken."""
    split_seed: Seed = 0
    """Sets who is held out. It is apart from --seed, so that seeds can be compared on one split."""
    folds: Whole = 0
    """Also cross-validate in this many folds of subjects, so that each is scored once."""
    transform: Literal["auto", "counts", "log", "none"] = "auto"
    """What is done to a table before it is scaled. auto takes logs of counts and of skewed columns;
    counts, log and none say which."""
    cache: bool = True
    """Keep resized images and features on the disk. With --no-cache each step computes them."""
    max_voxels: Count = Limits.max_voxels
    """Refuse a volume with more voxels than this."""
    max_cells: Count = Limits.max_cells
    """Refuse a table with more cells than this."""


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """What every model has."""

    method: Literal["sepclr", "pca", "cpca", "gcpca", "linear"] = "sepclr"
    """sepclr, or a rival that the recipe linear fits in closed form: PCA, contrastive PCA,
    generalised contrastive PCA, or the linear start of the recipe cohort."""
    encoder: Encoder = "conv"
    """conv is for images and volumes, plain is the authors' conv net, frozen is an MLP on
    --backbone's features, and mlp is for tables. residual and patches are those of the recipes
    cohort and patches."""
    common_dim: Count = 32
    """Dimensions of the common code."""
    salient_dim: Count = 32
    """Dimensions of the salient code. With --attributes it is their number."""


@dataclass(frozen=True, kw_only=True)
class LossSettings(Settings):
    """The terms of the loss, and their weights."""

    objective: Literal["sepclr", "simclr", "simclr-supcon", "sepvae"] = "sepclr"
    """simclr learns one space from both groups; simclr-supcon learns s from the group label; sepvae
    learns both by reconstructing the samples."""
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
    tau: Positive = 0.5
    """The variance of the kernel."""


@dataclass(frozen=True, kw_only=True)
class AttributeSettings(Settings):
    """The terms that tie salient coordinates to the columns of --attributes."""

    attribute_weight: NonNegative = 100.0
    """On the terms of --attributes, which replace λ_S's and β's."""
    anchor_weight: NonNegative = 1000.0
    """On pulling each of those coordinates straight towards its attribute. The paper has 0."""
    scale_attributes: bool = True
    """Bring numeric --attributes to 0..1 first, the scale that their kernel expects."""


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Settings):
    """What a batch holds, and how every kind of sample is varied between its views."""

    epochs: Positive | None = None
    """Set the steps from this many passes over the training rows. --steps overrides it."""
    background_share: Annotated[float, Gt(0), Lt(1)] = 0.5
    """The share of each batch that is background. The rest is target."""
    positives: Count = 1
    """Positive views of each sample, beside the first."""
    noise: NonNegative = 0.0
    """The standard deviation of added noise."""
    mask: Fraction = 0.0
    """How often a table's cell is set to its column's mean."""
    redraw: Fraction = 0.0
    """How often a table's cell is taken from another row of its group."""
    borrow: NonNegative = 0.7
    """The salient encoder's views get this much of the difference between two controls."""


@dataclass(frozen=True, kw_only=True)
class LayerSettings(Settings):
    """The widths of the networks."""

    widths: _Layers = (32, 64, 128, 128)
    """The layers of every encoder but resnet18."""
    projector_width: Whole = 0
    """The hidden width of the projectors, after which the losses apply. 0 leaves them out."""


@dataclass(frozen=True, kw_only=True)
class ConvolutionSettings(Settings):
    """The shape of a convolutional encoder."""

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


@dataclass(frozen=True, kw_only=True)
class PixelSettings(Settings):
    """For models that see the pixels of images or volumes."""

    image_size: Annotated[int, Ge(4)] = 32
    """Images and volumes are resized to this many pixels a side."""
    frozen_common: bool = False
    """After training, take c from --backbone's features, less what s tells of them."""
    removal_steps: Whole = 0
    """With --frozen-common: train the decoder of `counterfactual` for this many steps, such as
    1500, and show the backbone each image without its salient part."""


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings(Settings):
    """How images and volumes are varied between their views."""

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


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(Settings):
    """The frozen vision model."""

    backbone: str = "facebook/dinov2-small"
    """The hub id or folder of the frozen backbone, such as a DINOv2."""
    backbone_size: Count = 224
    """Pixels a side of the images that it sees."""


@dataclass(frozen=True, kw_only=True)
class MixingSettings(Settings):
    """How a trained code is mixed with the linear one that it started from."""

    trained_share: Fraction = 0.1
    """The trained code's share of the salient one. The rest is its linear start."""
