"""Named settings."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from unbraid.sepclr.config._settings import SepCLRConfig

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
        "patches": _PHOTOS.replace(
            recipe="patches",
            backbone="facebook/dinov2-with-registers-small",
            widths=(32,),
            common_dim=16,
            salient_dim=8,
            trained_share=1,
            steps=150,
            batch_size=96,
            warmup_steps=10,
            weight_decay=0,
            learning_rate=5e-4,
            infoless_weight=10,
            independence_weight=10,
            validate_every=50,
            noise=0.7,
        ),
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
        "cohort": _PHOTOS.replace(
            recipe="cohort",
            widths=(64,),
            common_dim=16,
            salient_dim=8,
            steps=150,
            warmup_steps=10,
            weight_decay=0,
            learning_rate=1e-2,
            infoless_weight=1,
            independence_weight=10,
            validate_every=50,
            noise=0.5,
            borrow=1,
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
"""Named settings. `train` picks one by the data."""
