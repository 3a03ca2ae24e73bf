"""What was read of a cohort, in words and in samples."""

from collections import defaultdict

import numpy as np
from PIL import Image
from torch import Tensor

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort, Kind, Schema, dense, listed
from unbraid.sepclr.data.intensity import Window
from unbraid.sepclr.data.preprocessing import Preprocessing, describe_missing
from unbraid.sepclr.data.scaling import Scaling, describe
from unbraid.sepclr.data.split import Rows
from unbraid.shared.data import ImageSet, Resize, ResizeVolume, evenly_spaced
from unbraid.shared.report import SAMPLES_SHOWN, Report, Table, to_picture

_FEATURES_SHOWN = 12
_IMAGES_MEASURED = 20


def summarise(cohort: Cohort, training: Rows, preprocessing: Preprocessing) -> list[str]:
    """A line each for the samples, groups, split and columns."""
    what = f"rows of {len(cohort.features)} features" if cohort.features else cohort.kind
    background = listed(sorted(set(cohort.groups[~cohort.is_target])))
    held_out = f"{(~training).sum()} rows"
    if cohort.has_subjects:
        held_out += f" of {len(set(cohort.subjects[~training]))} subjects"
    lines = [
        f"{len(cohort)} {what} from {cohort.origin}.",
        f"Groups: {cohort.census()}. Background: {background}.",
        f"Held out: {held_out}.",
    ]
    if cohort.roles:
        roles = (f"{name} ({role})" for name, role in cohort.roles.items())
        lines.append(f"Columns: {listed(roles)}.")
    if isinstance(cohort.samples, ImageSet):
        return [*lines, *_describe_images(cohort.samples, cohort.kind)]

    lines.append(f"Features: {listed(cohort.features, _FEATURES_SHOWN)}.")
    lines += _describe_words(cohort.schema)
    lines.append(describe(preprocessing.scaling, cohort.features))
    if missing := describe_missing(cohort):
        lines.append(missing)
    return lines


def add_samples(
    page: Report, cohort: Cohort, preprocessing: Preprocessing, config: SepCLRConfig
) -> None:
    """Show some samples of each side, as they were read and as the model will see them."""
    rows = []
    for side in (np.flatnonzero(~cohort.is_target), np.flatnonzero(cohort.is_target)):
        rows += side[evenly_spaced(len(side), SAMPLES_SHOWN // 2)].tolist()
    names = [f"{cohort.ids[row]} ({cohort.groups[row]})" for row in rows]
    if cohort.kind == "table":
        page.table("Samples", _sample_rows(cohort, rows, names, preprocessing.scaling))
        return
    samples = [cohort.samples.pixels(row) for row in rows]
    if cohort.kind == "volumes":
        header = ["sagittal", "coronal", "axial"]
        pictures = [sections(volume, config.image_size, preprocessing.window) for volume in samples]
    else:
        has_backbone = config.encoder in {"frozen", "patches"}
        size = config.backbone_size if has_backbone else config.image_size
        header = ["file", "model's view"]
        pictures = [[to_picture(image), to_picture(Resize(size, size)(image))] for image in samples]
    page.gallery("Samples", header, list(zip(names, pictures, strict=True)))


def sections(volume: Tensor, size: int, window: Window | None = None) -> list[Image.Image]:
    """Its three middle slices as the model sees them, with the top or the front upwards."""
    cube = ResizeVolume(size, window)(volume)
    cuts = (cube.select(axis, size // 2).rot90(1, (1, 2)) for axis in (1, 2, 3))
    return [to_picture(cut.expand(3, -1, -1)) for cut in cuts]


def _describe_images(images: ImageSet, kind: Kind) -> list[str]:
    lines = images.reading().describe() if kind == "images" else []
    sizes = [images.geometry(index) for index in evenly_spaced(len(images), _IMAGES_MEASURED)]
    for name in sizes[0]:
        found = ("x".join(f"{side:g}" for side in np.round(size[name], 2)) for size in sizes)
        lines.append(f"The {name} of some: {listed(dict.fromkeys(found), 9)}.")
    return lines


def _describe_words(schema: Schema) -> list[str]:
    """Which columns are ranks, and in what order; and which are categories."""
    columns_by_order = defaultdict(list)
    for name, words in schema.orders.items():
        columns_by_order[" < ".join(words)].append(name)
    lines = [
        f"Ranks, by {order}: {listed(names, _FEATURES_SHOWN)}."
        for order, names in columns_by_order.items()
    ]
    if unordered := [name for name, words in schema.levels.items() if len(words) > 1]:
        lines.append(
            f"Categories without an order: {listed(unordered, _FEATURES_SHOWN)}. --order gives one."
        )
    return lines


def _sample_rows(cohort: Cohort, rows: list[int], names: list[str], scaling: Scaling) -> Table:
    samples = cohort.samples[rows]
    shown = scaling.kept[:_FEATURES_SHOWN]
    lines = []
    for name, values, scores in zip(
        names, dense(samples[:, shown]), scaling.scores(samples), strict=True
    ):
        cells = (f"{value:g} → {score:+.1f}" for value, score in zip(values, scores, strict=False))
        lines.append([name, *cells])
    caption = "The first features: as read, and as the model gets them before any components."
    return Table(["", *(cohort.features[place] for place in shown)], lines, caption)
