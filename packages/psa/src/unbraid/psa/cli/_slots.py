"""The verbs that work on slots: compare, sample and edit."""

# ruff: noqa: D417 (a group of flags takes its help from its own dataclass)

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unbraid import psa
from unbraid.psa.cli._flags import DrawingFlags, MaskFlags
from unbraid.shared.cli import (
    Changes,
    Flags,
    ImagePath,
    Overwrite,
    RunFolder,
    SplitReading,
    eval_folder,
    print_results,
)
from unbraid.shared.errors import InputError


def compare_verb(
    runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN ...")],
    data: Path,
    reading: Flags[SplitReading],
    out: Path | None = None,
    max_images: int = 1000,
    device: str = "auto",
) -> None:
    """Measure whether runs find the same slots, and whether those are the true factors.

    Args:
        runs: Runs, or a folder of them such as train --seeds makes.
        data: Images. Of data in parts, the validation part is used.
        out: Where comparison.csv, metrics.json and report.html go. By default a folder in the
            first RUN's eval/.
        max_images: Use at most this many, evenly spaced.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    if not runs:
        raise InputError("Give the runs to compare, before the flags.")
    out = out or eval_folder(runs[0], [data, *runs])
    result = psa.compare(runs, data, out, max_images=max_images, device=device, **asdict(reading))
    print_results([result.table()], out)


def sample_verb(
    run: RunFolder,
    out: Path,
    model: Flags[DrawingFlags],
    count: int = 16,
    independent: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Compose new scenes from the slots of the training images.

    Args:
        run: A run that decodes pixels.
        out: A picture with all the scenes.
        count: How many.
        independent: Draw each slot from the aggregate posterior, as the paper does.
    """
    _with_slots(run, model).sample(count, out, independent=independent, overwrite=overwrite)
    print(f"Wrote {out}")


def edit_verb(
    run: RunFolder, image: ImagePath, out: Path, changes: Flags[Changes], model: Flags[MaskFlags]
) -> None:
    """Remove slots, keep some alone, or exchange them with another image's.

    Args:
        run: A run that decodes pixels.
        image: The image.
        out: A picture of the image, its numbered slots, its plain reconstruction and the edit.
    """
    _with_slots(run, model).edit(image, out, **asdict(changes))
    print(changes.done(out))


def _with_slots(run: Path, model: DrawingFlags) -> "psa.TrainedPSA":
    trained = psa.load(run, **asdict(model))
    if not isinstance(trained, psa.TrainedPSA):
        raise InputError(f"{run} has no decoder of slots, so it cannot draw from slots.")
    return trained
