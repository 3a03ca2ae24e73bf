"""The demo: find the three motions of generated digits."""

import os
from typing import Any

import numpy as np

from unbraid.shared.data import MovingDigits
from unbraid.shared.processes import on_main, together
from unbraid.shared.report import write_arrays
from unbraid.sta.config import STAConfig
from unbraid.sta.evaluation import Evaluation, evaluate
from unbraid.sta.training import train

_CHANGES = {"steps": 1600, "stage_one": 0.75, "hold_out": 0.15, "validate_every": 200}
_SAVED_CLIPS = 200


@together()
def demo(out: str | os.PathLike[str], *, preset: str | None = None, **settings: Any) -> Evaluation:
    """Train on digits that need no download, and score on others, kept as `test.npz` in `out`.

    Args:
        out: The run folder.
        preset: A name in `PRESETS`, in place of the demo's own settings.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The scores on data that was not trained on.
    """
    digits = MovingDigits.bundled(settings.get("digit_jitter", STAConfig.digit_jitter))
    settings = settings if preset else _CHANGES | settings
    trained = train(digits, out, preset=preset or "digits-cpu", **settings)
    config = trained.config
    held_out = digits.split(trained.config.hold_out)[1]
    frames, spikes, speeds = (held_out or digits).draw(
        _SAVED_CLIPS, config.clip_steps, config.image_size, seed=0
    )
    kept = trained.run.path / "test.npz"
    if not on_main(kept.exists)():
        write_arrays(
            kept,
            sequences=(frames * 255).round().byte().movedim(2, -1).numpy(),
            spikes=np.asarray(spikes),
            speeds=np.asarray(speeds),
            motions=digits.motions,
        )
    return trained.evaluation or evaluate(trained, digits)
