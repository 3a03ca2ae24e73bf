"""Scoring a run beside its baselines."""

import os
from pathlib import Path
from typing import Any

from unbraid.psa.data import selected
from unbraid.psa.evaluation._report import write_report
from unbraid.psa.family import Trained
from unbraid.psa.inference import family_of, load
from unbraid.shared import discovery
from unbraid.shared.discovery import Evaluation
from unbraid.shared.errors import Limits
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.processes import together
from unbraid.shared.report import write_json
from unbraid.shared.training import Run, output_folder


@together()
def evaluate(
    run: Trained | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    protocol: SegmentationProtocol = "standard",
    split: str | None = None,
    background_labels: int | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
) -> Evaluation:
    """Score a run on the validation part of `data`, or on all of it if it has no parts.

    With `out`, write `metrics.json` and `report.html` there. Data without masks gets pictures and
    no segmentation scores. `background_labels` is for array masks, and defaults to the run's.
    """
    model = run if isinstance(run, Trained) else load(run)
    checked, notes = discovery.open_for_scoring(
        data,
        model.run,
        model.config,
        skip_bad=skip_bad,
        split=split,
        select=lambda images: selected(images, model.config),
        background_labels=background_labels,
        limits=Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb),
    )
    images = checked.images
    folder = None if out is None else output_folder(out, "eval")

    result = discovery.evaluate(
        model,
        images,
        protocol=protocol,
        earlier=model.before_training(images),
        seed=model.config.seed,
    )
    family_of(model.config).add_scores(result, model, images)
    if folder is not None:
        write_json(Path(folder, "metrics.json"), result.scores)
        summary = f"Evaluated on {images.origin}."
        write_report(model, result, folder / "report.html", summary, notes, checked.skipped)
    return result
