"""Named sets of settings."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from unbraid.shared.config import LONG_RUN
from unbraid.sta.config._settings import STAConfig

_FOOTAGE = STAConfig()
_DIGITS = STAConfig(
    fields=3,
    image_size=28,
    clip_steps=8,
    hold_out=0.05,
    jitter=0,
    recipe="vae",
    held_speeds=0.4,
    latent=48,
    width=384,
    layers=1,
    first_rate=0.37,
    slab_scale=0.1,
    slab_weight=5,
    replay_weight=200,
    learning_rate=3e-3,
    steps=10_000,
    stage_one=0.1,
    batch_size=32,
    validate_every=500,
)
_GRID = _FOOTAGE.replace(
    image_size=32, clip_steps=7, jitter=0, layers=4, first_rate=0.29, stage_one=0.8, steps=3000
)
# Every setting of the paper's model is given, so that tuning a default leaves it as it is.
_PAPER: dict[str, Any] = {
    "coefficients": "sparse",
    "separate_spikes": False,
    "recipe": "vae",
    "jitter": 0,
    "digit_jitter": 0,
    "latent": 324,
    "decoder": "conv",
    "width": 1024,
    "field_width": 256,
    "motion_width": 512,
    "noise": 0.75,
    "switch_rate": 0.1,
    "slab_scale": 0.1,
    "stage_one": 75 / 90,
    "stage_two_rate": None,
    "held_speeds": 0,
    "first_temperature": 1.0,
    "last_temperature": 0.5,
    "spike_weight": 1,
    "slab_weight": 1,
    "divergence_weight": 300,
    "hamilton_jacobi_weight": 1,
    "replay_weight": 0,
    "steps": 90_000,
    "batch_size": 128,
    "accumulate": 1,
    "learning_rate": 5e-4,
    "weight_decay": 0,
    "warmup_steps": 50,
    "schedule": "constant",
    "max_grad_norm": 100,
    **LONG_RUN,
}

PRESETS: Mapping[str, STAConfig] = MappingProxyType(
    {
        "footage-cpu": _FOOTAGE,
        "footage-gpu": _FOOTAGE.replace(
            image_size=96,
            latent=96,
            width=512,
            layers=6,
            field_width=128,
            steps=20_000,
            batch_size=64,
            learning_rate=1e-3,
            validate_every=1000,
            workers=4,
        ),
        "behaviour": _FOOTAGE.replace(
            recipe="behaviour",
            follow="auto",
            fields=8,
            latent=10,
            steps=15,
            hold_out=0.1,
            min_likelihood=0.2,
        ),
        "shapes": _FOOTAGE.replace(centre=True, image_size=48, latent=24, jitter=0, steps=200),
        "digits-cpu": _DIGITS,
        "grid-cpu": _GRID,
        "mnist": STAConfig(
            **_PAPER, fields=3, image_size=28, clip_steps=8, first_rate=0.37, hold_out=0.05
        ),
        "shapes3d": STAConfig(
            **_PAPER, fields=4, image_size=64, clip_steps=7, first_rate=0.29, hold_out=0.2
        ),
    }
)
"""Named settings. `train` picks among them by the data."""
