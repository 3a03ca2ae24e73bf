"""The demo: find and remove generated shapes through the miniature pipeline."""

import os
from pathlib import Path
from typing import Any

from unbraid.coda.config import CODAConfig
from unbraid.coda.evaluation import write_report
from unbraid.coda.experiments._removal import inner_pixel, removal_scores, retouch_scores
from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.coda.training import train
from unbraid.shared import discovery
from unbraid.shared.data import Scenes
from unbraid.shared.discovery import Evaluation, add_properties
from unbraid.shared.errors import reporting_warnings
from unbraid.shared.processes import on_main, together
from unbraid.shared.report import to_picture

_OBJECTS = (2, 3)
_TRAINING_SCENES = 4096
_TEST_SCENES = 300


def trained_on_scenes(
    out: str | os.PathLike[str], preset: str | CODAConfig, **settings: Any
) -> tuple[TrainedCODA, Scenes]:
    """A model of the demo's scenes, and others to score it on."""
    images = Scenes(_TRAINING_SCENES, objects=_OBJECTS, seed=0).in_memory()
    test = Scenes(_TEST_SCENES, objects=_OBJECTS, seed=1000)
    return train(images, out, preset=preset, **settings), test


@together()
@reporting_warnings()
def demo(out: str | os.PathLike[str], *, preset: str | None = None, **settings: Any) -> Evaluation:
    """Train on generated scenes, and score on others.

    Those are kept in `out` as `test.npz`, and the first two as pictures to try `coda retouch` on.

    Args:
        out: The run folder.
        preset: A name in `PRESETS`, in place of the demo's own settings.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The scores on data that was not trained on.
    """
    model, test = trained_on_scenes(out, preset or "scenes-cpu", **settings)
    assert model.run is not None
    _keep(test, model.run.path)

    earlier = model.before_training()
    result = discovery.evaluate(model, test, earlier=earlier, seed=model.config.seed)
    add_properties(result, {"model": model, **earlier}, test)
    result.add(
        "Removing an object",
        removal_scores(model, test),
        {"removal": "both", "removed": "it is gone", "others_kept": "the others stay"},
        "The share of objects for which this holds when their slot is left out, by the true masks. "
        "`unedited` judges the plain reconstruction the same way.",
    )
    result.add(
        "Retouching",
        retouch_scores(model, test),
        {
            "retouch_removal": "removing",
            "retouch_bringing": "bringing in",
            "untouched": "rest identical",
        },
        "The same measure for `retouch`, with each object chosen by a pixel; and for bringing one "
        "in from the next scene. `sketch` is the smooth fill, or the paste, that it starts from.",
    )
    summary = "Evaluated on unseen generated scenes."
    write_report(model, result, model.run.results, summary, [], [], draw=True)
    return result


@on_main
def _keep(test: Scenes, folder: Path) -> None:
    if not (folder / "test.npz").exists():
        test.save(folder / "test.npz")
    for index in range(2):
        picture = folder / f"scene-{index}.png"
        if not picture.exists():
            to_picture(test.pixels(index)).save(picture)


def first_object() -> str:
    """A pixel of an object in the demo's `scene-0.png`, as `x,y`."""
    x, y = inner_pixel(Scenes(1, objects=_OBJECTS, seed=1000).scene(0), 1)
    return f"{x},{y}"
