"""Settings and presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Lt

from unbraid.shared.config import (
    LONG_RUN,
    Count,
    DiscoveryConfig,
    Fraction,
    Groups,
    NonNegative,
    Positive,
    Settings,
    Whole,
    field_names,
    refuse_broken,
)

MINIATURE = "miniature"
"""The name of the small pipeline that is pretrained on this machine, on generated scenes."""


@dataclass(frozen=True, kw_only=True)
class PipelineSettings(Settings):
    """The frozen diffusion model, and the weights to start from."""

    pipeline: str = MINIATURE
    """Stable Diffusion 1.x or 2.x, as a hub id or a diffusers folder; or `miniature`."""
    init: str | None = None
    """Start from this run, or checkpoint in the authors' layout. It sets the model's sizes."""
    revision: str | None = None
    """A branch, tag or commit of --init if there is one, or else of --pipeline. Or write ID@REV."""
    output_size: Annotated[int, Ge(8)] | None = None
    """The side of the pictures that the pipeline draws. By default, its own."""


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(Settings):
    """How a photo becomes slots."""

    backbone: str | None = None
    """A DINO or DINOv2 hub id or folder, which stays frozen. None trains a conv encoder."""
    image_size: Annotated[int, Ge(8)] = 32
    """The side of the picture that the slot encoder sees."""
    authors_features: bool = False
    """Resize pictures and position embeddings as the authors' code does. Their weights need it."""
    grouping: Literal["learned", "fixed"] = "learned"
    """learned is slot attention. fixed clusters psa's tokens, and learns only what slots hold."""
    outline: bool = False
    """Make the masks connected objects that follow the photo's edges."""
    crop: bool = False
    """Train on each image's centre square, and not on its whole frame."""
    encoder_width: Annotated[int, Ge(16)] = 32
    """Channels of the conv encoder, which suits objects on a plain ground."""
    num_slots: Annotated[int, Ge(1), Le(255)] = 4
    """Allow one per object and one for the background."""
    slot_width: Count = 64
    """Dimensions of a slot."""
    slot_hidden: Count = 128
    """Hidden units of the slots' MLP."""
    iterations: Count = 3
    """Rounds of slot attention."""
    slot_eps: Positive = 1e-6
    """Added to the attention with which a slot averages its tokens."""
    clustering_start: bool = True
    """Start the weights of slot attention so that it is soft k-means, and not at random."""


@dataclass(frozen=True, kw_only=True)
class LossSettings(Settings):
    """What conditions the U-Net, and what is minimised."""

    registers: Literal["frozen", "learned", "none"] = "frozen"
    """The text encoder's output for the empty prompt, kept as it is or trained; or none."""
    blank_tokens: Whole = 0
    """Without registers, how many learned tokens stand in for no slot. 0 gives a zero token."""
    tune_attention: bool = True
    """Train the key, value and output projections of the U-Net's cross-attention."""
    contrastive_weight: Annotated[float, Ge(0), Le(1)] = 0.05
    """λ, the weight of the negative term. 0 turns it off."""
    contrastive_warmup: Whole = 1100
    """Steps before the negative term starts."""
    swap_rate: Fraction = 0.5
    """The chance that a slot of the negative comes from the partner image."""
    drop_rate: Fraction = 0.1
    """The chance that a sample is conditioned on the registers alone, which guidance needs."""
    timestep_power: Positive = 3.0
    """Timesteps are sampled with density ∝ t^(this - 1): above 1, towards the noisy end."""
    gradient_checkpointing: bool = False
    """Compute the U-Net's activations again in the backward pass, to save memory."""


@dataclass(frozen=True, kw_only=True)
class InferenceSettings(Settings):
    """How a trained model finds slots and draws them."""

    restarts: Count = 8
    """Outside training, run slot attention from this many noises, and take the most decided."""
    merge_cosine: Annotated[float, Gt(0), Lt(1)] | None = 0.5
    """Outside training, slots whose attention has a cosine above this are one object."""
    guidance: NonNegative = 2.0
    """Classifier-free guidance in sampling. 1 is none."""
    sampling_steps: Count = 10
    """DDIM steps."""


@dataclass(frozen=True, kw_only=True)
class CODAConfig(
    PipelineSettings, EncoderSettings, LossSettings, InferenceSettings, DiscoveryConfig
):
    """The model and its training. The defaults are scenes-cpu's, but for its outline."""

    FREE_ON_RESUME: ClassVar[frozenset[str]] = (
        DiscoveryConfig.FREE_ON_RESUME | field_names(InferenceSettings) | {"gradient_checkpointing"}
    )
    MAIN_FLAGS: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "model": ("pipeline", "init", "num_slots"),
        **DiscoveryConfig.MAIN_FLAGS,
    }
    RECIPES: ClassVar[Mapping[str, Groups]] = {
        "diffusion": (PipelineSettings, EncoderSettings, LossSettings, InferenceSettings),
    }

    recipe: Literal["diffusion"] = "diffusion"
    """The model to train."""
    steps: Count = 1500
    """Optimiser steps. Raise it to train a finished run further."""
    batch_size: Count = 32
    """Images in one forward pass."""
    learning_rate: Positive = 1.2e-3
    """AdamW's peak learning rate."""
    warmup_steps: Whole = 30
    """Steps over which the learning rate rises from zero."""

    @property
    def feature_kinds(self) -> tuple[Any, ...]:
        """What is taken from the backbone."""
        fixed = self.grouping == "fixed"
        return ("queries", "keys", "tokens", "attention") if fixed else ("tokens",)

    def memory_advice(self) -> str:
        """Which flags help when memory runs out."""
        return f"{super().memory_advice()} --gradient-checkpointing and --output-size help too."

    def check(self) -> None:
        """Refuse settings that cannot go together."""
        refuse_broken(
            {
                "--contrastive-weight must be below 1, or the loss has no floor.": (
                    self.contrastive_weight == 1
                ),
                "--grouping fixed and --authors-features need a --backbone.": (
                    self.backbone is None and (self.grouping == "fixed" or self.authors_features)
                ),
                "--drop-rate 1 hides every slot, so nothing would be learned.": self.drop_rate == 1,
            }
        )


_SCENES = CODAConfig(outline=True)
# Every setting of the paper's model is given, so that tuning a default leaves it as it is.
_PAPER: dict[str, Any] = {
    "pipeline": "stable-diffusion-v1-5/stable-diffusion-v1-5",
    "init": None,
    "output_size": 512,
    "backbone": "facebook/dinov2-base",
    "image_size": 448,
    "crop": True,
    "max_images": None,
    "slot_width": 768,
    "slot_hidden": 768,
    "authors_features": True,
    "grouping": "learned",
    "outline": False,
    "iterations": 3,
    "slot_eps": 1e-6,
    "clustering_start": False,
    "registers": "frozen",
    "tune_attention": True,
    "contrastive_warmup": 20_000,
    "swap_rate": 0.5,
    "drop_rate": 0.1,
    "timestep_power": 1,
    "restarts": 1,
    "merge_cosine": None,
    "guidance": 2.0,
    "sampling_steps": 100,
    "batch_size": 32,
    "accumulate": 1,
    "learning_rate": 2e-5,
    "weight_decay": 0.01,
    "warmup_steps": 2500,
    "schedule": "constant",
    "max_grad_norm": 1.0,
    **LONG_RUN,
}
_COCO = CODAConfig(**_PAPER, num_slots=7, steps=500_000, contrastive_weight=0.03, flip=True)

PAPER_PRESETS = ("voc", "coco", "movi-c", "movi-e")
"""Those whose batch is for each process."""

PRESETS: Mapping[str, CODAConfig] = MappingProxyType(
    {
        "scenes-cpu": _SCENES,
        "photos-cpu": _SCENES.replace(
            backbone="facebook/dinov2-with-registers-small",
            image_size=336,
            grouping="fixed",
            num_slots=12,
            restarts=1,
            merge_cosine=None,
            max_images=200,
            steps=600,
            batch_size=16,
            learning_rate=5e-4,
            contrastive_warmup=400,
            validate_every=100,
        ),
        "finetune": _COCO.replace(
            init="bacnguyen/coda/coco",
            gradient_checkpointing=True,
            contrastive_warmup=0,
            sampling_steps=50,
            steps=5000,
            batch_size=8,
            accumulate=2,
            warmup_steps=200,
            schedule="cosine",
            checkpoint_every=500,
            validate_every=500,
            log_every=25,
        ),
        "voc": CODAConfig(**_PAPER, num_slots=6, steps=250_000, contrastive_weight=0.05, flip=True),
        "coco": _COCO,
        "movi-c": CODAConfig(
            **_PAPER, num_slots=11, steps=250_000, contrastive_weight=0.05, flip=True
        ),
        "movi-e": CODAConfig(
            **_PAPER, num_slots=24, steps=250_000, contrastive_weight=0.05, flip=True
        ),
    }
)
"""Named settings. `train` picks one by the data and any --init."""
