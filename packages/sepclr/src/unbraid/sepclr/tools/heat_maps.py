"""Writing each patient's heat map."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.inference import TrainedSepCLR, opened
from unbraid.sepclr.recipes.patches import PatchInputs
from unbraid.sepclr.recipes.patches.pictures import add_heat_maps, heat_map, overlay
from unbraid.shared.data import write_table
from unbraid.shared.errors import InputError, reporting_warnings
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import track
from unbraid.shared.report import Report
from unbraid.shared.training import output_folder

_LEVELS = 16  # of grey in a standard deviation, so that eight bits reach to 16 of those
_FILES = ("report.html", "patients.csv")


@reporting_warnings()
def heatmaps(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: object,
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
    model = opened(run)
    inputs = _patch_inputs(model)
    outputs = output_folder(out, "heatmaps", overwrite, _FILES)
    _write(inputs, model.read(data, labelled=None, **options), outputs)
    return outputs.folder


@on_main
def add_heat_maps_to_run(model: TrainedSepCLR, cohort: Cohort) -> None:
    """Write those of the run's own patients into its folder."""
    outputs = output_folder(model.run.path / "heatmaps", "heatmaps", model.config.overwrite, _FILES)
    _write(_patch_inputs(model), cohort, outputs)


def _patch_inputs(model: TrainedSepCLR) -> PatchInputs:
    if not isinstance(model.inputs, PatchInputs):
        raise InputError(f"{model.run.path} has no heat maps. Train with --preset patches.")
    return model.inputs


def _write(inputs: PatchInputs, cohort: Cohort, outputs: Outputs) -> None:
    if not cohort.is_target.any():
        raise InputError(f"{cohort.origin} has only controls, who have no salient part.")
    patients = cohort.subset(np.flatnonzero(cohort.is_target))
    pooled = inputs.pooled(patients)
    lines = []
    with outputs.writing() as stage:
        (stage / "maps").mkdir()
        (stage / "overlays").mkdir()
        for row in track(range(len(patients)), "Drawing heat maps", len(patients)):
            name = f"{row:05}"
            pixels = patients.samples.pixels(row)
            heat = heat_map(pixels, pooled[row].salience)
            grey = (_LEVELS * heat).round().clip(0, 255).astype(np.uint8)
            Image.fromarray(grey).save(stage / f"maps/{name}.png", compress_level=1)
            overlay(pixels, heat).save(stage / f"overlays/{name}.jpg", quality=90)
            y, x = np.unravel_index(heat.argmax(), heat.shape)
            lines.append([patients.ids[row], f"{name}.png", round(float(heat.max()), 2), x, y])
        write_table(stage / "patients.csv", ("id", "file", "peak", "x", "y"), lines)
        report = Report("Heat maps", f"{len(lines)} patients of {cohort.origin}.")
        add_heat_maps(report, inputs, patients)
        report.save(stage / "report.html")
