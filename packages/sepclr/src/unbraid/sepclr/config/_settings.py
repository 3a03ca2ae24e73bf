"""The settings of a run: all of their groups, and the rules between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Ge

from unbraid.sepclr.config._columns import Columns
from unbraid.sepclr.config._groups import (
    AttributeSettings,
    AugmentationSettings,
    BackboneSettings,
    BatchSettings,
    ConvolutionSettings,
    DataSettings,
    LayerSettings,
    LossSettings,
    MixingSettings,
    ModelSettings,
    PixelSettings,
)
from unbraid.shared.config import (
    Count,
    Groups,
    LoopSettings,
    NonNegative,
    OptimiserSettings,
    Positive,
    TrainConfig,
    Whole,
    refuse_broken,
)
from unbraid.shared.errors import InputError

RecipeName = Literal["contrastive", "cohort", "patches", "linear"]

_GRADIENTS = (OptimiserSettings, LoopSettings, LossSettings, BatchSettings, LayerSettings)
_ENCODER_OF = {"contrastive": "conv", "cohort": "residual", "patches": "patches"}
_ENCODERS_FOR = {
    "table": ["residual", "mlp"],
    "volumes": ["conv"],
    "images": ["patches", "conv", "plain", "resnet18", "frozen"],
}


def _recipe_with(encoder: object, method: object) -> RecipeName:
    """Each encoder and each rival belongs to one recipe."""
    if method != "sepclr":
        return "linear"
    if encoder == "residual":
        return "cohort"
    if encoder == "patches":
        return "patches"
    return "contrastive"


@dataclass(frozen=True, kw_only=True)
class SepCLRConfig(
    MixingSettings,
    BackboneSettings,
    AugmentationSettings,
    PixelSettings,
    ConvolutionSettings,
    LayerSettings,
    BatchSettings,
    AttributeSettings,
    LossSettings,
    ModelSettings,
    DataSettings,
    TrainConfig,
    Columns,
):
    """How the two spaces are learned. The defaults are those of the photos-cpu preset."""

    FREE_ON_RESUME: ClassVar[frozenset[str]] = TrainConfig.FREE_ON_RESUME | {
        "epochs",
        "folds",
        "cache",
        "outcome",
    }
    MAIN_FLAGS: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "who is who": ("group", "background", "subject"),
        "other columns": ("exclude", "covariates", "adjust", "probe"),
        "training": ("folds", "steps", "max_minutes", "seed", "device", "skip_bad"),
    }
    RECIPES: ClassVar[Mapping[str, Groups]] = {
        "contrastive": (
            *_GRADIENTS,
            AttributeSettings,
            ConvolutionSettings,
            PixelSettings,
            AugmentationSettings,
            BackboneSettings,
        ),
        "cohort": (*_GRADIENTS, MixingSettings),
        "patches": (*_GRADIENTS, MixingSettings, BackboneSettings),
        "linear": (PixelSettings, BackboneSettings),
    }

    recipe: RecipeName = "contrastive"
    """The model: contrastive is the paper's, cohort is for tables, patches is for images on a
    frozen backbone, and linear is a --method. Naming an --encoder or a --method sets it too."""
    steps: Count = 2000
    """Optimiser steps. Raise it to train a finished run further."""
    batch_size: Annotated[int, Ge(4)] = 128
    """Samples in one forward pass."""
    learning_rate: Positive = 6e-3
    """AdamW's peak learning rate."""
    weight_decay: NonNegative = 0.2
    """AdamW's weight decay."""
    warmup_steps: Whole = 50
    """Steps over which the learning rate rises from zero."""
    max_grad_norm: Positive | None = None
    """Gradients are clipped to this norm."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recipe == "contrastive":  # the default, which gives way to --encoder and --method
            object.__setattr__(self, "recipe", _recipe_with(self.encoder, self.method))
        if self.recipe != _recipe_with(self.encoder, self.method):
            raise InputError(
                f"--recipe {self.recipe} does not go with --encoder {self.encoder} and --method "
                f"{self.method}. Give only one of these, or a --preset."
            )
        if self.reads_features and not self.cache:  # a loader's worker cannot run the backbone
            object.__setattr__(self, "workers", 0)

    def replace(self, **changes: object) -> Self:
        """A checked copy with some fields changed.

        New `steps` take the place of any `epochs`. A new `recipe` brings its own `encoder` and
        `method`, and a new `encoder` or `method` brings its recipe.

        Args:
            **changes: The new value of each field.

        Returns:
            The copy.
        """
        if "steps" in changes:
            changes.setdefault("epochs", None)
        recipe = changes.get("recipe")
        if recipe is None:
            encoder = changes.get("encoder", self.encoder)
            changes["recipe"] = _recipe_with(encoder, changes.get("method", self.method))
        elif recipe != self.recipe:
            changes.setdefault("method", "linear" if recipe == "linear" else "sepclr")
            changes.setdefault("encoder", _ENCODER_OF.get(str(recipe), self.encoder))
        return super().replace(**changes)

    @property
    def reads_features(self) -> bool:
        """Whether the encoders take a frozen backbone's features, and not pixels."""
        return self.encoder in {"frozen", "patches"}

    @property
    def rigid(self) -> bool:
        """Whether the salient code is linear in the input, or nearly so."""
        return self.recipe != "contrastive"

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
        refuse_broken(self._encoder_rules(kind))
        refuse_broken(self._data_rules(kind))
        refuse_broken(self._objective_rules(kind))

    def _encoder_rules(self, kind: str) -> dict[str, bool]:
        suited = _ENCODERS_FOR[kind]
        seen_size = self.view_size or self.image_size
        uses_backbone = self.reads_features or self.frozen_common
        return {
            f"--encoder {self.encoder} cannot read {kind} data. Use {' or '.join(suited)}, "
            "or leave --preset out.": self.encoder not in suited,
            "--widths and --strides must be equally long.": (
                self.encoder == "conv" and len(self.widths) != len(self.strides)
            ),
            "--encoder plain halves the image for all but the last of --widths, so give fewer.": (
                self.encoder == "plain" and seen_size < 2 ** (len(self.widths) - 1)
            ),
            "--pretrained needs --encoder resnet18 and --no-small-stem.": (
                self.pretrained is not None and (self.encoder != "resnet18" or self.small_stem)
            ),
            "--backbone needs --encoder patches or frozen, or --frozen-common.": (
                self.backbone != SepCLRConfig.backbone and not uses_backbone
            ),
            "--frozen-common is for images, beside an --encoder of conv or resnet18.": (
                self.frozen_common and (kind != "images" or self.reads_features)
            ),
            "--removal-steps needs --frozen-common, and an --objective with two spaces.": (
                self.removal_steps > 0 and (not self.frozen_common or self.objective == "simclr")
            ),
        }

    def _data_rules(self, kind: str) -> dict[str, bool]:
        return {
            "--folds must be 2 or more.": self.folds == 1,
            "--folds needs a --hold-out above 0, for the report's pictures.": (
                self.folds > 0 and not (self.hold_out or self.split_column)
            ),
            "--adjust and --transform are for tables of features.": (
                kind != "table" and (bool(self.adjust) or self.transform != "auto")
            ),
        }

    def _objective_rules(self, kind: str) -> dict[str, bool]:
        other_loss = bool(self.attributes) or self.objective != "sepclr"
        return {
            "--no-scale-attributes needs --anchor-weight 0.": (
                not self.scale_attributes and self.anchor_weight > 0
            ),
            f"--method {self.method} has no --attributes or --objective.": (
                self.recipe == "linear" and other_loss
            ),
            "--attributes and --objective need --encoder mlp, as in the preset table.": (
                self.recipe == "cohort" and other_loss
            ),
            "--attributes and --objective need another --encoder than patches.": (
                self.recipe == "patches" and other_loss
            ),
            "--objective sepvae draws tables and images, and no volumes or frozen features.": (
                self.objective == "sepvae" and (kind == "volumes" or self.encoder == "frozen")
            ),
            "--attributes needs --objective sepclr.": (
                bool(self.attributes) and self.objective != "sepclr"
            ),
        }
