"""Scoring a run beside its baselines."""

import os
from typing import Any

from unbraid.psa.data import selected
from unbraid.psa.evaluation._report import write_report
from unbraid.psa.inference import TrainedModel, load
from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.base import Trained
from unbraid.shared import discovery
from unbraid.shared.discovery import Evaluation
from unbraid.shared.errors import Limits, reporting_warnings
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.processes import together
from unbraid.shared.training import Run, output_folder


@together()
@reporting_warnings()
def evaluate(
    run: TrainedModel | Trained | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    protocol: SegmentationProtocol = "standard",
    split: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    background_labels: int | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
    overwrite: bool = False,
) -> Evaluation:
    """Score a run on the validation part of `data`, or on all of it if it has no parts.

    Args:
        run: A trained model, or its folder.
        data: A path in a known layout, an array or tensor of images, or a torch data set. Without
            masks, it gets pictures and no segmentation scores.
        out: A folder for `metrics.json` and `report.html`.
        protocol: `standard` scores the whole frame, and `coda` a centre crop.
        split: A part of the data, by name.
        labels: Masks of the photos of `data`, in any form that `--labelled` takes.
        background_labels: How many of the first labels of array masks are background. By default
            the run's.
        skip_bad: Go on without files that cannot be read.
        max_pixels: Refuse an image with more pixels than this.
        max_annotation_mb: Refuse a file of annotations of more megabytes than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    model = load(run) if isinstance(run, str | os.PathLike) else run
    checked, notes = discovery.open_for_scoring(
        data,
        model.run,
        model.config,
        skip_bad=skip_bad,
        split=split,
        select=lambda images: selected(images, model.config),
        label_folder=labels,
        background_labels=background_labels,
        limits=Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb),
    )
    images = checked.images
    outputs = None if out is None else output_folder(out, "eval", overwrite)

    config = model.config
    if isinstance(model, Trained):
        result = discovery.evaluate(
            model, images, protocol=protocol, earlier=model.before_training(), seed=config.seed
        )
    else:
        result = discovery.evaluate_detector(
            model, images, protocol=protocol, earlier=model.before_training()
        )
    recipe_of(config).add_scores(result, model, images)
    if outputs is not None:
        summary = f"Evaluated on {images.origin}."
        write_report(model, result, outputs, summary, notes, checked.skipped)
    return result
