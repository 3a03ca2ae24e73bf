"""What was read of a cohort, in words and in samples."""

import numpy as np
from PIL import Image
from torch import Tensor

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort, dense, listed
from unbraid.sepclr.data.intensity import Window
from unbraid.sepclr.data.preprocessing import Preprocessing, describe_missing
from unbraid.sepclr.data.scaling import describe
from unbraid.sepclr.data.split import Rows
from unbraid.shared.data import ImageSet, Resize, ResizeVolume, evenly_spaced
from unbraid.shared.report import SAMPLES_SHOWN, Report, Table, to_picture

_COLUMNS = 12


def summarise(cohort: Cohort, training: Rows, preprocessing: Preprocessing) -> list[str]:
    """A line each for the samples, groups, split and columns."""
    what = f"rows of {len(cohort.features)} features" if cohort.features else cohort.kind
    background = listed(sorted(set(cohort.groups[~cohort.is_target])))
    held = f"{(~training).sum()} rows"
    if cohort.has_subjects:
        held += f" of {len(set(cohort.subjects[~training]))} subjects"
    lines = [
        f"{len(cohort)} {what} from {cohort.origin}.",
        f"Groups: {cohort.census()}. Background: {background}.",
        f"Held out: {held}.",
    ]
    if cohort.roles:
        lines.append(
            f"Columns: {listed(f'{name} ({role})' for name, role in cohort.roles.items())}."
        )
    if isinstance(cohort.samples, ImageSet):
        sizes = [cohort.samples.geometry(index) for index in evenly_spaced(len(cohort), 20)]
        for name in sizes[0]:
            found = ("x".join(f"{v:g}" for v in np.round(size[name], 2)) for size in sizes)
            lines.append(f"The {name} of some: {listed(dict.fromkeys(found), 9)}.")
    else:
        lines.append(f"Features: {listed(cohort.features, 12)}.")
    if cohort.kind == "table":
        lines.append(describe(preprocessing.scaling, cohort.features))
    return [*lines, *filter(None, [describe_missing(cohort)])]


def add_samples(
    page: Report, cohort: Cohort, preprocessing: Preprocessing, config: SepCLRConfig
) -> None:
    """Show some samples of each side, as they were read and as the model will see them."""
    sides = (np.flatnonzero(side) for side in (~cohort.is_target, cohort.is_target))
    rows = [int(side[i]) for side in sides for i in evenly_spaced(len(side), SAMPLES_SHOWN // 2)]
    names = [f"{cohort.ids[row]} ({cohort.groups[row]})" for row in rows]
    if isinstance(cohort.samples, ImageSet):
        pixels = map(cohort.samples.pixels, rows)
        if cohort.kind == "volumes":
            header = ["sagittal", "coronal", "axial"]
            pictures = [
                sections(sample, config.image_size, preprocessing.window) for sample in pixels
            ]
        else:
            side = (
                config.backbone_size
                if config.encoder in {"frozen", "patches"}
                else config.image_size
            )
            header = ["file", "model's view"]
            pictures = [[to_picture(p), to_picture(Resize(side, side)(p))] for p in pixels]
        page.gallery("Samples", header, list(zip(names, pictures, strict=True)))
        return
    samples, scaling = cohort.samples[rows], preprocessing.scaling
    values, features = dense(samples)[:, scaling.kept], np.array(cohort.features)[scaling.kept]
    scores = scaling.scores(samples)
    lines = [
        [name, *(f"{value:g} → {score:+.1f}" for value, score in zip(*pair, strict=True))]
        for name, *pair in zip(names, values[:, :_COLUMNS], scores[:, :_COLUMNS], strict=True)
    ]
    caption = "The first features: as read, and as the model gets them before any components."
    page.table("Samples", Table(["", *features[:_COLUMNS]], lines, caption))


def sections(volume: Tensor, size: int, window: Window | None = None) -> list[Image.Image]:
    """Its three middle slices as the model sees them, with the top or the front upwards."""
    cube = ResizeVolume(size, window)(volume)
    cuts = (cube.select(axis, size // 2).rot90(1, (1, 2)) for axis in (1, 2, 3))
    return [to_picture(cut.expand(3, -1, -1)) for cut in cuts]
