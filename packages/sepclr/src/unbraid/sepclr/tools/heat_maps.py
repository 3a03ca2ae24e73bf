"""Writing each patient's heat map."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.evaluation.salience import add_heat_maps, glowing, heat_map
from unbraid.sepclr.inference import TrainedSepCLR, load
from unbraid.shared.data import write_table
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track
from unbraid.shared.report import Report
from unbraid.shared.training import output_folder

_LEVELS = 16  # of grey in a standard deviation, so that eight bits reach to 16 of those
_FILES = ("report.html", "patients.csv")


def heatmaps(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Show where each patient's image is salient.

    Args:
        run: A trained model of the preset `patches`, or its folder.
        data: Whatever `train` takes. Without groups, every image is taken for a patient's.
        out: A folder. `maps/` gets a grey PNG at each image's size, in which 16 levels are one
            standard deviation of the controls' patches; `overlays/` the image under that; and
            `patients.csv` each one's file, its peak and where that is.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`.

    Returns:
        That folder.
    """
    model = run if isinstance(run, TrainedSepCLR) else load(run)
    if model.inputs.bank is None:
        raise InputError(f"{model.run.path} has no heat maps. Train with --preset patches.")
    outputs = output_folder(out, "heatmaps", overwrite, _FILES)
    return write_heat_maps(model, model.read(data, labelled=None, **options), outputs)


def write_heat_maps(model: TrainedSepCLR, cohort: Cohort, out: Outputs | Path) -> Path:
    """`heatmaps`, for a cohort that has been read."""
    overwrite = model.config.overwrite
    outputs = output_folder(out, "heatmaps", overwrite, _FILES) if isinstance(out, Path) else out
    if not cohort.is_target.any():
        raise InputError(f"{cohort.origin} has only controls, who have no salient part.")
    patients, rows = cohort.subset(np.flatnonzero(cohort.is_target)), []
    seen = model.inputs.seen(patients)
    with outputs.writing() as stage:
        for folder in ("maps", "overlays"):
            (stage / folder).mkdir()
        for row in track(range(len(patients)), "Drawing heat maps", len(patients)):
            heat = heat_map(pixels := patients.samples.pixels(row), seen[row].salience)
            name, (y, x) = f"{row:05}", np.unravel_index(heat.argmax(), heat.shape)
            grey = (_LEVELS * heat).round().clip(0, 255).astype(np.uint8)
            Image.fromarray(grey).save(stage / f"maps/{name}.png", compress_level=1)
            glowing(pixels, heat).save(stage / f"overlays/{name}.jpg", quality=90)
            rows.append([patients.ids[row], f"{name}.png", round(float(heat.max()), 2), x, y])
        write_table(stage / "patients.csv", ("id", "file", "peak", "x", "y"), rows)
        report = Report("Heat maps", f"{len(rows)} patients of {cohort.origin}.")
        add_heat_maps(report, model, patients)
        report.save(stage / "report.html")
    return outputs.folder
