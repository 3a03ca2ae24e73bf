"""The demo: patterned tissue that everyone has, and a small mark that only patients have."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.config import PRESETS
from unbraid.sepclr.evaluation import Evaluation
from unbraid.sepclr.training import train
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main, together
from unbraid.shared.report import write_arrays

_SAMPLES = 6000
_SIDE = 32
_TISSUES = ("rows", "columns", "checks", "rings")
_MARKS = ("disc", "ring", "cross", "square")
_CONFIG = PRESETS["photos-cpu"].replace(
    steps=1700,
    batch_size=64,
    widths=(32, 64, 64, 128),
    common_dim=8,
    salient_dim=16,
    crop_area=0.7,
    jitter=0.4,
    grey=0.2,
    independence_weight=40,
    borrow=0.8,
    weight_decay=0.4,
    probe="mark",
    covariates="tissue",
)


def planted_cohort(count: int, seed: int, marked: bool = True) -> dict[str, NDArray[np.generic]]:
    """`images`, `labels` (1 for a patient), each one's `tissue`, and each patient's `mark`."""
    random = np.random.default_rng(seed)

    def uniform(low: float, high: float, *shape: int) -> NDArray[np.float32]:
        return random.uniform(low, high, (count, 1, 1, *shape)).astype(np.float32)

    labels = np.arange(count) % 2
    tissue, mark = random.integers(4, size=(2, count))
    axis = np.linspace(-1, 1, _SIDE, dtype=np.float32)
    x, y = np.broadcast_arrays(axis - uniform(-1, 1), axis[:, None] - uniform(-1, 1))
    across, down, around = (np.sin(uniform(7, 11) * t) for t in (x, y, np.hypot(x, y)))
    wave = np.choose(tissue[:, None, None], [down, across, across * down, around])
    images = uniform(0.2, 0.45, 3) + wave[..., None] * uniform(0.08, 0.2, 3)

    size = uniform(0.3, 0.42)
    x, y = (abs(t - uniform(-0.3, 0.3)) / size for t in (axis, axis[:, None]))
    radius = np.hypot(x, y)
    box = np.maximum(x, y)
    depths = [
        0.8 - radius,
        0.17 - abs(radius - 0.85),
        np.minimum(0.22 - np.minimum(x, y), 1 - box),
        0.85 - box,
    ]
    ink = (np.choose(mark[:, None, None], depths) * 6 + 0.5).clip(0, 1) * labels[:, None, None]
    images += ink[..., None] * uniform(0.25, 0.4, 1) * marked + random.normal(0, 0.02, images.shape)
    return {
        "images": (images.clip(0, 1) * 255).astype(np.uint8),
        "labels": labels,
        "class_names": np.array(["control", "patient"]),
        "tissue": np.array(_TISSUES)[tissue],
        "mark": np.where(labels, np.array(_MARKS)[mark], ""),
    }


@together()
def demo(out: str | os.PathLike[str], *, preset: str | None = None, **settings: Any) -> Evaluation:
    """Train on a generated cohort, kept as `data.npz` in `out`, and score its held-out part.

    Args:
        out: The run folder.
        preset: A name in `PRESETS`, in place of the demo's own settings.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The scores on data that was not trained on.
    """
    arrays = planted_cohort(_SAMPLES, seed=1000)
    settings = {"probe": _CONFIG.probe, "covariates": _CONFIG.covariates} | settings
    if settings.get("hold_out") == 0:
        raise InputError("--hold-out must be above 0, or the demo has nothing to score.")
    model = train(arrays, out, preset=preset or _CONFIG, **settings)
    kept = model.run.path / "data.npz"
    if not on_main(kept.exists)():
        write_arrays(kept, **arrays)
    assert model.evaluation is not None
    return model.evaluation
