"""Settings and presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen

from unbraid.shared.config import (
    LONG_RUN,
    Count,
    DiscoveryConfig,
    NonNegative,
    Positive,
    Whole,
    refuse_broken,
)

_Share = Annotated[float, Ge(0), Lt(1)]
_PASTE_KINDS = ("queries", "keys", "tokens", "values", "middle", "late", "attention")


@dataclass(frozen=True, kw_only=True)
class PSAConfig(DiscoveryConfig):
    """How objects are found. The defaults are those of the scenes-cpu preset."""

    ESSENTIAL: ClassVar[tuple[str, ...]] = ("num_slots", "labelled", *DiscoveryConfig.ESSENTIAL)
    FREE_ON_RESUME: ClassVar[frozenset[str]] = DiscoveryConfig.FREE_ON_RESUME | {"sharing"}
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **DiscoveryConfig.SECTIONS,
        "crop": "data",
        "variant": "slots, paste, objects",
        "image_size": "network",
        "backbone": "slots, paste, objects: encoder",
        "features": "slots",
        "feature_encoder": "slots, paste, objects: encoder",
        "encoder_width": "network",
        "encoder_strides": "slots",
        "decoder": "network",
        "decoder_kernel": "slots, paste",
        "outline": "paste, objects",
        "composites": "paste",
        "labelled": "paste, objects",
        "detector": "objects",
        "blocks": "additive",
    }
    RECIPES: ClassVar[Mapping[str, str]] = {
        name: f"unbraid.psa.recipes.{name}" for name in ("slots", "additive", "paste", "objects")
    }

    steps: Count = 3000
    batch_size: Count = 16
    learning_rate: Positive = 5e-3
    warmup_steps: Whole = 50
    max_grad_norm: Positive | None = 0.05

    crop: Annotated[float, Gt(0), Le(1)] | None = None
    """Train and score on a centre square of this share of the shorter side. Squares stay whole."""
    max_objects: Count | None = None
    """Train and score only on images whose true masks hold at most this many objects."""

    variant: Literal["psa", "psa-proj", "sa"] = "psa"
    """psa runs EM on the tokens themselves, psa-proj on projections; sa is plain slot attention."""
    projection_rate: Positive = 0.02
    """How fast psa-proj's projections learn, beside other weights. Too fast, and slots collapse."""
    num_slots: Annotated[int, Ge(1), Le(255)] = 7
    """Allow one per object and one for the background."""
    slot_width: Annotated[int, Ge(3)] = 32
    """Dimensions of a slot."""
    iterations: Count = 3
    """Rounds of EM, or of slot attention, per image."""
    start: Literal["tokens", "noise", "learned"] = "tokens"
    """Where EM starts: groups of the image's tokens, N(0, I), or a learned Gaussian. Not for sa."""
    refine: bool = False
    """Pass the slots through a GRU and an MLP after each round of EM."""
    sample_slots: bool = True
    """In training, decode a draw from each slot's Gaussian instead of its mean. Not for sa."""
    var_floor: Positive = 0.2
    """Added to each slot's variance."""
    prune: _Share | None = None
    """Drop slots whose π is at most this. They skip the decoder."""
    merge: Positive | None = None
    """Pool slots whose Gaussians lie within this many deviations, and prune the emptied ones."""
    masks: Literal["attention", "decoder"] = "attention"
    """Where masks come from."""

    image_size: Annotated[int, Ge(8)] = 32
    """The whole frame is resized to this many pixels a side."""
    backbone: str | None = None
    """A DINO or DINOv2 hub id or folder, whose features are reconstructed. None uses pixels."""
    features: Annotated[tuple[Literal["tokens", "queries", "keys"], ...], MinLen(1)] = ("tokens",)
    """Which of the backbone's features to concatenate; queries and keys are its last block's."""
    feature_encoder: Literal["affinity", "mlp", "paste"] = "affinity"
    """What turns frozen features into tokens. mlp needs tens of thousands of photos."""
    encoder_width: Count = 32
    """Channels of the conv encoder, used without a backbone; or hidden units, with blocks."""
    encoder_strides: Annotated[tuple[Count, ...], MinLen(1)] = (1,)
    """The stride of each of its layers."""
    encoder_kernel: Count = 3
    """Its kernel size."""

    decoder: Literal["broadcast", "noa", "mlp", "transformer", "sprite", "additive", "joint"] = (
        "mlp"
    )
    """How slots become a reconstruction; noa has no masks. additive and joint take --blocks."""
    decoder_width: Count = 128
    """Its hidden width."""
    decoder_depth: Count = 3
    """Its hidden layers or blocks; noa always has four."""
    decoder_kernel: Count = 3
    """The broadcast decoder's kernel size."""
    decoder_upsamplings: Whole = 1
    """How many of the broadcast decoder's layers double the grid."""
    decoder_heads: Count = 4
    """The transformer's attention heads."""
    patch_size: Count = 4
    """Pixels a side that the mlp and transformer decoders predict at once."""

    outline: bool = False
    """Make masks follow the photo's edges, with one connected region in each. Needs paste."""
    merge_cost: NonNegative = 0.125
    """Outlined regions are merged until the cheapest pair costs this. More gives fewer objects."""
    composites: Count = 300
    """How many pictures the paste encoder makes, by pasting the objects it finds into photos."""
    labelled: str | None = None
    """A COCO file of a few corrected photos, to learn from. They may lie among the data."""
    detector: bool = False
    """Train a small head that finds each object, as the preset objects does. Needs paste."""
    sharing: Literal["em", "nearest"] = "em"
    """How touching objects share their pixels: by EM from a slot on each seed, or by distance."""

    blocks: Annotated[tuple[Count, ...], MinLen(1)] = (2, 2)
    """The size of each block of latents, which the additive and joint decoders have for slots."""
    networks: Literal["mlp", "conv"] = "mlp"
    """Their encoder and decoder. conv suits images of more than 32 px."""
    restarts: Annotated[int, Ge(1), Le(64)] = 1
    """How many of them start. Those with the worst held-out error drop out, until one is left."""
    latent_noise: NonNegative = 0.1
    """The noise on the standardised latents at the start. It fades to a tenth."""
    blur: NonNegative = 0.4
    """The blur on the error of those decoders at the start, as a share of the side. It fades."""
    encoder_blur: NonNegative = 0.08
    """The blur on what their encoder sees, as a share of the side. It stays."""
    fade_steps: Count = 2400
    """Steps over which that noise and blur fade."""
    recombine_weight: NonNegative = 0.1
    """After that, of the loss that has the encoder read back new combinations of blocks."""

    @property
    def recipe(self) -> str:
        """The model that these settings describe."""
        if self.decoder in {"additive", "joint"}:
            return "additive"
        if self.feature_encoder == "paste" and self.backbone:
            return "objects" if self.detector else "paste"
        return "slots"

    @property
    def feature_kinds(self) -> tuple[Any, ...]:
        """What is taken from the backbone."""
        return _PASTE_KINDS if self.recipe in {"paste", "objects"} else self.features

    def check(self) -> None:
        """Refuse settings that cannot go together."""
        pastes, has_blocks = self.recipe in {"paste", "objects"}, self.recipe == "additive"
        rules = {
            "--labelled is for photos, and the preset objects or photos-paste-cpu.": (
                self.labelled is not None and not pastes
            ),
            "--detector needs the preset objects.": self.detector and not (pastes and self.outline),
            "--feature-encoder paste needs a --slot-width of 4 or more.": (
                pastes and self.slot_width < 4
            ),
            "--decoder noa has no masks; use --masks attention.": (
                self.decoder == "noa" and self.masks == "decoder"
            ),
            "--prune and --merge cannot be used with --decoder noa, which needs every slot.": (
                self.decoder == "noa" and (self.prune, self.merge) != (None, None)
            ),
            "--decoder sprite draws pixels, and takes no --backbone.": (
                self.decoder == "sprite" and self.backbone is not None
            ),
            "--merge needs Gaussians, and --variant sa has none.": (
                self.variant == "sa" and self.merge is not None
            ),
            "--encoder-kernel and --decoder-kernel must be odd.": (
                self.encoder_kernel % 2 == 0 or self.decoder_kernel % 2 == 0
            ),
            "--decoder-upsamplings cannot exceed --decoder-depth.": (
                self.decoder == "broadcast" and self.decoder_upsamplings > self.decoder_depth
            ),
            "--decoder-width must be a multiple of --decoder-heads.": (
                self.decoder == "transformer" and self.decoder_width % self.decoder_heads != 0
            ),
            f"--decoder {self.decoder} takes no --backbone, --prune or --merge.": (
                has_blocks and (self.backbone, self.prune, self.merge) != (None, None, None)
            ),
            f"--decoder {self.decoder} needs a --batch-size of 2 or more.": (
                has_blocks and self.batch_size < 2
            ),
        }
        refuse_broken(rules)


_SCENES = PSAConfig()
_PHOTOS = PSAConfig(
    backbone="facebook/dinov2-small",
    features=("queries", "keys", "tokens"),
    image_size=336,
    slot_width=36,
    var_floor=0.5,
    sample_slots=False,
    steps=600,
    batch_size=8,
    learning_rate=2e-3,
    max_grad_norm=1.0,
    validate_every=100,
    max_images=1000,
    flip=True,
)
_PASTE = _PHOTOS.replace(
    backbone="facebook/dinov2-with-registers-small",
    feature_encoder="paste",
    outline=True,
    num_slots=12,
    slot_width=70,
    steps=300,
    batch_size=4,
    weight_decay=0.05,
    warmup_steps=20,
    max_grad_norm=None,
    decoder_width=64,
    max_images=200,
)
_ADDITIVE = _SCENES.replace(
    decoder="additive",
    restarts=6,
    image_size=16,
    encoder_width=128,
    decoder_width=96,
    steps=4000,
    batch_size=64,
    learning_rate=3e-3,
    max_grad_norm=None,
    log_every=100,
    validate_every=500,
    checkpoint_every=2000,
)
# Every setting of the papers' models is given, so that tuning a default leaves them as they are.
_PAPER: dict[str, Any] = {
    "variant": "psa-proj",
    "projection_rate": 1,
    "iterations": 3,
    "start": "noise",
    "refine": False,
    "sample_slots": False,
    "var_floor": 1e-3,
    "prune": None,
    "merge": None,
    "batch_size": 32,
    "accumulate": 1,
    "learning_rate": 2e-4,
    "weight_decay": 0.01,
    "warmup_steps": 5000,
    "schedule": "exponential",
    "half_life": 100_000,
    "max_grad_norm": 100,
    "max_images": None,
    **LONG_RUN,
}
_PAPER_SCENES: dict[str, Any] = _PAPER | {
    "num_slots": 7,
    "slot_width": 64,
    "masks": "decoder",
    "backbone": None,
    "encoder_width": 64,
    "encoder_strides": (1, 1, 1, 1),
    "encoder_kernel": 5,
    "decoder": "broadcast",
    "decoder_width": 64,
    "decoder_depth": 4,
    "decoder_kernel": 5,
    "decoder_upsamplings": 3,
    "flip": False,
    "steps": 500_000,
}

PRESETS: Mapping[str, PSAConfig] = MappingProxyType(
    {
        "scenes-cpu": _SCENES,
        "sprites-cpu": _SCENES.replace(decoder="sprite", steps=1600),
        "scenes-gpu": _SCENES.replace(
            image_size=64,
            slot_width=64,
            encoder_width=64,
            encoder_strides=(1, 1),
            decoder_width=512,
            steps=30_000,
            batch_size=64,
            learning_rate=1e-3,
            warmup_steps=500,
            workers=4,
        ),
        "objects": _PASTE.replace(
            detector=True,
            steps=500,
            batch_size=6,
            learning_rate=4e-3,
            max_grad_norm=1,
            max_images=100,
            hold_out=0,
        ),
        "photos-paste-cpu": _PASTE,
        "photos-paste-gpu": _PASTE.replace(
            steps=1000,
            batch_size=8,
            composites=2000,
            max_images=2000,
            validate_every=250,
            workers=4,
        ),
        "photos-cpu": _PHOTOS,
        "photos-gpu": _PHOTOS.replace(
            backbone="facebook/dinov2-base",
            image_size=448,
            decoder_width=1024,
            steps=10_000,
            batch_size=32,
            learning_rate=5e-4,
            warmup_steps=500,
            validate_every=500,
            max_images=10_000,
            workers=4,
        ),
        "additive": _ADDITIVE,
        "additive-conv": _ADDITIVE.replace(networks="conv", image_size=64),
        "clevr": PSAConfig(**_PAPER_SCENES, image_size=64, crop=0.8, max_objects=6),
        "objectsroom": PSAConfig(**_PAPER_SCENES, image_size=32, background_labels=4),
        "voc": PSAConfig(
            **_PAPER,
            backbone="facebook/dino-vitb16",
            features=("tokens",),
            feature_encoder="mlp",
            image_size=224,
            num_slots=6,
            slot_width=256,
            masks="attention",
            decoder="mlp",
            decoder_width=2048,
            decoder_depth=3,
            flip=True,
            steps=250_000,
        ),
        "discs": PSAConfig(
            decoder="additive",
            blocks=(2, 2),
            networks="conv",
            restarts=1,
            image_size=64,
            latent_noise=0,
            blur=0,
            encoder_blur=0,
            recombine_weight=0,
            fade_steps=300_000,
            encoder_width=512,
            decoder_width=512,
            decoder_depth=3,
            flip=False,
            steps=300_000,
            batch_size=1024,
            accumulate=1,
            learning_rate=1e-3,
            weight_decay=0,
            warmup_steps=0,
            schedule="constant",
            max_grad_norm=None,
            **LONG_RUN,
        ),
    }
)
"""Named settings. `train` picks one by the data and the decoder."""
