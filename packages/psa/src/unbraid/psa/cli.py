"""The `psa` command. Heavy imports wait until a verb runs."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from unbraid import psa
from unbraid.psa.config import PSAConfig
from unbraid.shared.cli import (
    Flags,
    Reading,
    RunFolder,
    eval_folder,
    given_flags,
    print_table,
    run_command,
)

if TYPE_CHECKING:
    from unbraid.shared.discovery import Evaluation

__all__ = ["main"]

_Data = Annotated[Positional[Path], arg(metavar="DATA")]


@dataclass(frozen=True, kw_only=True)
class _Model:
    """Changes to the run's own settings."""

    masks: Literal["attention", "decoder"] | None = None
    """Where masks come from."""
    prune: float | None = None
    """Drop slots whose π is at most this."""
    num_slots: int | None = None
    """Use more or fewer slots than in training."""
    seed: int | None = None
    """Sets the slots' starting noise."""
    backbone: str | None = None
    """Another place that holds the run's backbone."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""


@dataclass(frozen=True, kw_only=True)
class _Reading(Reading):
    """How the data is read."""

    split: str | None = None
    """The part of the data to use, by name."""


def _demo(config: Flags[PSAConfig], out: Path | None = None, preset: str | None = None) -> None:
    """Generate scenes, train on them, and score on new ones. Needs no download.

    Args:
        out: The run folder. By default runs/psa-demo-SEED.
        preset: By default scenes-cpu, for 1,600 steps. Its settings replace those shown here.
    """
    from unbraid.psa.experiments import demo

    out = out or Path("runs", f"psa-demo-{config.seed}")
    _show(demo(out, preset=preset, **given_flags(config)), out)


def _train(data: _Data, out: Path, config: Flags[PSAConfig], preset: str | None = None) -> None:
    """Train on images, without labels. The same command again resumes.

    Args:
        data: A folder of images, a COCO, VOC, MOVi or CLEVR folder, or an .npz or HDF5 file.
        out: The run folder: new, empty, or the run to resume.
        preset: photos-cpu, photos-gpu, scenes-cpu, scenes-gpu, clevr, objectsroom or voc. Its
            settings replace the defaults shown here. By default it suits the data and the device.
    """
    psa.train(data, out, preset=preset, **given_flags(config))
    print(f"Report: {out / 'report.html'}")
    print(f"Next: {shlex.join(['psa', 'segment', str(out), str(data)])} --out DIR")


def _eval(
    run: RunFolder,
    data: _Data,
    model: Flags[_Model],
    reading: Flags[_Reading],
    out: Path | None = None,
    protocol: Literal["standard", "coda"] = "standard",
    background_labels: int | None = None,
) -> None:
    """Score a run against true masks, beside baselines.

    Args:
        run: A folder made by train or demo.
        data: Images with masks. Of data in parts, the validation part is used.
        out: Where metrics.json and report.html go. By default a folder in RUN/eval/.
        protocol: standard scores the whole frame; coda scores a 512 px centre crop as CODA does.
        background_labels: How many of the first labels of array masks are background.
    """
    trained = psa.load(run, **asdict(model))
    out = out or eval_folder(run, [data])
    result = psa.evaluate(
        trained,
        data,
        out,
        protocol=protocol,
        background_labels=background_labels,
        **asdict(reading),
    )
    _show(result, out)


def _segment(
    run: RunFolder, images: _Data, out: Path, model: Flags[_Model], reading: Flags[_Reading]
) -> None:
    """Write masks, overlays, a table of objects, slot vectors and a COCO file.

    Args:
        run: A folder made by train or demo.
        images: An image, a folder of them, or any layout that train takes.
        out: A new or empty folder, or one that segment wrote before.
    """
    folder = psa.load(run, **asdict(model)).export(images, out, **asdict(reading))
    print(f"Wrote masks/, overlays/, objects.csv, slots.npy and instances.json to {folder}")


def _show(result: "Evaluation", out: Path) -> None:
    if result.scores:
        print_table(*result.table())
    print(f"Report: {out / 'report.html'}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `psa`, and return its exit status."""
    return run_command(
        "psa",
        "Find the objects in unlabelled images.",
        {"demo": _demo, "train": _train, "eval": _eval, "segment": _segment},
        arguments,
    )
