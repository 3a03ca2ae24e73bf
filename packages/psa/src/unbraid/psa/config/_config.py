"""The flat config, which has the fields of every group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from unbraid.psa.config._additive import BlockSettings
from unbraid.psa.config._common import (
    BLOCK_DECODERS,
    BackboneSettings,
    FrameSettings,
    NetworkSettings,
)
from unbraid.psa.config._objects import OBJECT_FEATURES, LabelSettings, TeachingSettings
from unbraid.psa.config._paste import PASTE_FEATURES, OutlineSettings, PasteSettings
from unbraid.psa.config._slots import (
    MixtureSettings,
    SlotDecoderSettings,
    SlotEncoderSettings,
    SlotSettings,
)
from unbraid.shared.config import (
    Count,
    DiscoveryConfig,
    Groups,
    Positive,
    Whole,
)
from unbraid.shared.errors import InputError


@dataclass(frozen=True, kw_only=True)
class PSAConfig(
    BlockSettings,
    TeachingSettings,
    LabelSettings,
    PasteSettings,
    OutlineSettings,
    SlotDecoderSettings,
    SlotEncoderSettings,
    BackboneSettings,
    NetworkSettings,
    MixtureSettings,
    SlotSettings,
    FrameSettings,
    DiscoveryConfig,
):
    """How objects are found. The defaults are those of the scenes-cpu preset."""

    MAIN_FLAGS: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "model": ("recipe", "labelled", "complete", "num_slots"),
        **DiscoveryConfig.MAIN_FLAGS,
    }
    RECIPES: ClassVar[Mapping[str, Groups]] = {
        "slots": (
            SlotSettings,
            MixtureSettings,
            NetworkSettings,
            BackboneSettings,
            SlotEncoderSettings,
            SlotDecoderSettings,
        ),
        "additive": (NetworkSettings, BlockSettings),
        "paste": (
            SlotSettings,
            MixtureSettings,
            NetworkSettings,
            BackboneSettings,
            SlotDecoderSettings,
            OutlineSettings,
            PasteSettings,
            LabelSettings,
        ),
        "objects": (
            SlotSettings,
            BackboneSettings,
            OutlineSettings,
            LabelSettings,
            TeachingSettings,
        ),
        "head": (SlotSettings, MixtureSettings, BackboneSettings, OutlineSettings, LabelSettings),
    }

    recipe: Literal["slots", "additive", "paste", "objects", "head"] = "slots"
    """The model to train. objects finds each object in photos, slots is the paper's autoencoder,
    paste learns slots from pasted objects, and additive has blocks of latents. head only
    continues what version 0.3 trained as objects."""
    steps: Count = 3000
    batch_size: Count = 16
    learning_rate: Positive = 5e-3
    warmup_steps: Whole = 50
    max_grad_norm: Positive | None = 0.05

    @property
    def feature_kinds(self) -> tuple[Any, ...]:
        """What is taken from the backbone."""
        if self.recipe == "objects":
            return OBJECT_FEATURES
        return PASTE_FEATURES if self.recipe in {"paste", "head"} else self.features

    def check(self) -> None:
        """Refuse settings that cannot go together."""
        if self.recipe == "additive":
            self._check_blocks()
            return
        self._check_slots()
        if self.recipe in {"paste", "objects", "head"}:
            self._check_photos()
        elif self.labelled is not None:
            raise InputError(
                "--labelled is for photos, and the preset objects or photos-paste-cpu."
            )

    def _check_blocks(self) -> None:
        if self.decoder not in BLOCK_DECODERS:
            raise InputError(
                f"The recipe additive takes --decoder additive or joint, not {self.decoder}. "
                "Use --preset additive."
            )
        if self.backbone is not None:
            raise InputError(f"--decoder {self.decoder} draws pixels, and takes no --backbone.")
        if self.batch_size < 2:
            raise InputError(f"--decoder {self.decoder} needs a --batch-size of 2 or more.")

    def _check_photos(self) -> None:
        if self.backbone is None:
            raise InputError(f"The recipe {self.recipe} needs a --backbone.")
        if self.slot_width < 4:
            raise InputError(f"The recipe {self.recipe} needs a --slot-width of 4 or more.")
        if self.complete is not None and self.labelled is None:
            raise InputError("--complete describes corrected photos. Give those with --labelled.")

    def _check_slots(self) -> None:
        decoder = self.decoder
        if decoder in BLOCK_DECODERS:
            raise InputError(
                f"--decoder {decoder} belongs to the recipe additive, not to {self.recipe}. "
                "Use --preset additive."
            )
        if decoder == "noa" and self.masks == "decoder":
            raise InputError("--decoder noa has no masks; use --masks attention.")
        if decoder == "noa" and (self.prune is not None or self.merge is not None):
            raise InputError(
                "--prune and --merge cannot be used with --decoder noa, which needs every slot."
            )
        if decoder == "sprite" and self.backbone is not None:
            raise InputError("--decoder sprite draws pixels, and takes no --backbone.")
        if decoder == "broadcast" and self.decoder_upsamplings > self.decoder_depth:
            raise InputError("--decoder-upsamplings cannot exceed --decoder-depth.")
        if decoder == "transformer" and self.decoder_width % self.decoder_heads != 0:
            raise InputError("--decoder-width must be a multiple of --decoder-heads.")
        if self.variant == "sa" and self.merge is not None:
            raise InputError("--merge needs Gaussians, and --variant sa has none.")
        if self.encoder_kernel % 2 == 0 or self.decoder_kernel % 2 == 0:
            raise InputError("--encoder-kernel and --decoder-kernel must be odd.")
