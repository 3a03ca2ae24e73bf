"""Named settings."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from unbraid.psa.config._config import PSAConfig
from unbraid.psa.config._objects import OBJECT_PRESETS
from unbraid.psa.config._paste import PASTE_PRESETS
from unbraid.shared.config import LONG_RUN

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
_ADDITIVE = _SCENES.replace(
    recipe="additive",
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
    "tie": True,
    "projection_rate": 0.1,
    "iterations": 3,
    "start": "moments",
    "anneal_steps": 40_000,
    "refine": False,
    "sample_slots": False,
    "var_floor": 0.1,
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
    "encoder_kernel": 3,
    "decoder": "broadcast",
    "decoder_width": 32,
    "decoder_depth": 4,
    "decoder_kernel": 3,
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
        **{name: _SCENES.replace(**changes) for name, changes in OBJECT_PRESETS.items()},
        **{name: _SCENES.replace(**changes) for name, changes in PASTE_PRESETS.items()},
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
        "clevr": PSAConfig(
            **_PAPER_SCENES, image_size=64, encoder_strides=(1, 2, 1, 1), crop=0.8, max_objects=6
        ),
        "objectsroom": PSAConfig(
            **_PAPER_SCENES, image_size=32, encoder_strides=(1, 1, 1, 1), background_labels=4
        ),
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
            recipe="additive",
            decoder="additive",
            blocks=(2, 2),
            networks="conv",
            restarts=8,
            image_size=64,
            latent_noise=0,
            blur=0,
            encoder_blur=0,
            recombine_weight=0,
            fade_steps=20_000,
            encoder_width=512,
            decoder_width=512,
            decoder_depth=5,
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
