"""The verbs that export objects: find, segment and similar."""

# ruff: noqa: D417 (a group of flags takes its help from its own dataclass)

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unbraid import psa
from unbraid.psa.cli._flags import ModelFlags
from unbraid.shared.cli import (
    DataPath,
    Flags,
    Overwrite,
    RunFolder,
    print_segmented,
    print_table,
)
from unbraid.shared.config import Precision
from unbraid.shared.discovery import ExportSettings
from unbraid.shared.errors import Limits
from unbraid.shared.storage import inside


def segment_verb(
    run: RunFolder,
    images: DataPath,
    out: Path,
    model: Flags[ModelFlags],
    settings: Flags[ExportSettings],
) -> None:
    """Find the objects in photos with a run. Write their measurements, masks and a report.

    Args:
        run: A run's folder or hub id.
        images: An image, a folder of them, a video, or any layout that train takes.
        out: A new or empty folder, or one that segment wrote before.
    """
    print_segmented(psa.load(run, **asdict(model)).export(images, out, **asdict(settings)))


def find_verb(
    photos: Annotated[Positional[Path], arg(metavar="PHOTOS")],
    out: Path,
    settings: Flags[ExportSettings],
    masks: Path | None = None,
    num_slots: int | None = None,
    merge_cost: float | None = None,
    image_size: int | None = None,
    backbone: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
) -> None:
    """Find the objects in photos, with no training. Write their measurements, masks and a report.

    Args:
        photos: A photo, a folder of them, a video, or any layout that train takes.
        out: A new or empty folder, or one that find or segment wrote before.
        masks: Your own objects, such as corrected label TIFFs, to measure, group and search.
        num_slots: The most segments that slots may give a photo. By default 12.
        merge_cost: More merges the slots into fewer segments. By default 0.125.
        image_size: The side of the square that the backbone sees. By default 336.
        backbone: Another DINO or DINOv2, by hub id or folder.
        seed: Sets where the slots start.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: Of the networks. auto takes 16 bits where the hardware has them.
    """
    psa.find(
        photos,
        out,
        masks=masks,
        num_slots=num_slots,
        merge_cost=merge_cost,
        image_size=image_size,
        backbone=backbone,
        seed=seed,
        device=device,
        precision=precision,
        **asdict(settings),
    )
    print_segmented(out)


def similar_verb(
    folder: Annotated[Positional[Path], arg(metavar="DIR")],
    photo: Annotated[Positional[Path], arg(metavar="PHOTO")],
    at: Annotated[str, arg(metavar="X,Y")],
    count: int = 11,
    out: Path | None = None,
    device: str = "auto",
    max_pixels: int = Limits.max_pixels,
    overwrite: Overwrite = False,
) -> None:
    """List the objects that are most like one, and show them on a contact sheet.

    Args:
        folder: What find or segment wrote.
        photo: One of its photos, or any other.
        at: A pixel of the object, counted from the top left.
        count: How many objects to list.
        out: The contact sheet, with a CSV table beside it. By default in DIR/similar/.
        device: auto, cpu, cuda, cuda:N or mps.
        max_pixels: Refuse an image with more pixels than this.
    """
    out = out or inside(folder, f"similar/{photo.stem}-{re.sub(r'[^0-9]+', '-', at)}.jpg")
    found = psa.similar(
        folder,
        photo,
        at,
        count=count,
        out=out,
        device=device,
        max_pixels=max_pixels,
        overwrite=overwrite,
    )
    rows = [
        [str(match.id), match.image, f"{match.similarity:.3f}", ",".join(map(str, match.box))]
        for match in found
    ]
    print_table(["id", "image", "similarity", "left,top,width,height"], rows, "")
    print(f"Wrote {out} and {out.with_suffix('.csv')}")
