"""The flat config, which has the fields of every group."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from unbraid.psa.config._additive import BlockSettings
from unbraid.psa.config._common import BackboneSettings, NetworkSettings, SelectionSettings
from unbraid.psa.config._objects import LabelSettings, ObjectSettings
from unbraid.psa.config._paste import PASTE_FEATURES, OutlineSettings, PasteSettings
from unbraid.psa.config._slots import MixtureSettings, SlotDecoderSettings, SlotEncoderSettings
from unbraid.shared.config import (
    Count,
    DiscoveryConfig,
    Positive,
    Settings,
    Whole,
    refuse_broken,
)

_TITLES: Mapping[type[Settings], str] = {
    SelectionSettings: "data",
    MixtureSettings: "slots, paste, objects",
    NetworkSettings: "network",
    BackboneSettings: "slots, paste, objects: encoder",
    SlotEncoderSettings: "slots",
    SlotDecoderSettings: "slots, paste",
    OutlineSettings: "paste, objects",
    PasteSettings: "paste",
    LabelSettings: "paste, objects",
    ObjectSettings: "objects",
    BlockSettings: "additive",
}


@dataclass(frozen=True, kw_only=True)
class PSAConfig(
    BlockSettings,
    ObjectSettings,
    LabelSettings,
    PasteSettings,
    OutlineSettings,
    SlotDecoderSettings,
    SlotEncoderSettings,
    BackboneSettings,
    NetworkSettings,
    MixtureSettings,
    SelectionSettings,
    DiscoveryConfig,
):
    """How objects are found. The defaults are those of the scenes-cpu preset."""

    ESSENTIAL: ClassVar[tuple[str, ...]] = ("num_slots", "labelled", *DiscoveryConfig.ESSENTIAL)
    FREE_ON_RESUME: ClassVar[frozenset[str]] = DiscoveryConfig.FREE_ON_RESUME | {"sharing"}
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **DiscoveryConfig.SECTIONS,
        **{field.name: title for group, title in _TITLES.items() for field in fields(group)},
    }
    RECIPES: ClassVar[Mapping[str, str]] = {
        name: f"unbraid.psa.recipes.{name}" for name in ("slots", "additive", "paste", "objects")
    }

    steps: Count = 3000
    batch_size: Count = 16
    learning_rate: Positive = 5e-3
    warmup_steps: Whole = 50
    max_grad_norm: Positive | None = 0.05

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
        return PASTE_FEATURES if self.recipe in {"paste", "objects"} else self.features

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
