"""Scoring a run beside its baselines."""

import os
import warnings
from pathlib import Path
from typing import Any

from unbraid.psa._report import write_report
from unbraid.psa.inference import TrainedPSA, load
from unbraid.shared import discovery
from unbraid.shared.data import check_images, open_images
from unbraid.shared.errors import InputWarning, Limits
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.report import write_json
from unbraid.shared.training import Run, output_folder

__all__ = ["evaluate"]


def evaluate(
    run: TrainedPSA | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    protocol: SegmentationProtocol = "standard",
    split: str | None = None,
    background_labels: int | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
) -> discovery.Evaluation:
    """Score a run on the validation part of `data`, or on all of it if it has no parts.

    With `out`, write `metrics.json` and `report.html` there. Data without masks gets pictures and
    no scores. `background_labels` is for array masks, and defaults to the run's.
    """
    model = run if isinstance(run, TrainedPSA) else load(run)
    if background_labels is None:
        background_labels = model.config.background_labels
    images = open_images(
        data, "eval", split=split, background_labels=background_labels, max_pixels=max_pixels
    )
    checked = check_images(images, skip_bad=skip_bad, masks=images.has_truth)
    images = checked.images
    folder = None if out is None else output_folder(out, "eval")

    notes = []
    if not images.has_truth:
        notes.append(f"{images.origin} has no masks, so there are pictures but no scores.")
    elif checked.fingerprint == model.run.record["data"]["fingerprint"]:
        notes.append("These are the images that the model was trained on.")
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)

    result = discovery.evaluate(
        model,
        images,
        protocol=protocol,
        untrained=model.variant(untrained=True),
        seed=model.config.seed,
    )
    if folder is not None:
        write_json(Path(folder, "metrics.json"), result.scores)
        summary = f"Evaluated on {images.origin}."
        write_report(model, result, folder / "report.html", summary, notes, checked.skipped)
    return result
