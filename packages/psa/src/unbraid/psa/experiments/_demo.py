"""The demo: learn to find generated shapes, and score the result on new scenes."""

import os
from pathlib import Path

from unbraid.psa.evaluation import evaluate
from unbraid.psa.training import train
from unbraid.shared.data import Scenes
from unbraid.shared.discovery import Evaluation
from unbraid.shared.processes import on_main, together

_TRAINING_SCENES = 16_384
_TEST_SCENES = 500


@together()
def demo(
    out: str | os.PathLike[str], *, preset: str | None = None, **settings: object
) -> Evaluation:
    """Train on generated scenes, and score on others, which are kept as `test.npz` in `out`.

    Args:
        out: The run folder.
        preset: A name in `PRESETS`, in place of the demo's own settings.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The scores on data that was not trained on.
    """
    images = Scenes(_TRAINING_SCENES, seed=0).in_memory()
    if preset is None and not (Path(out).expanduser() / "config.json").exists():
        preset = "sprites-cpu"
    model = train(images, out, preset=preset, **settings)
    test = model.run.path / "test.npz"
    if not on_main(test.exists)():
        Scenes(_TEST_SCENES, seed=1000).save(test)
    return evaluate(model, test, model.run)
