"""The `coda` command. Heavy imports wait until a verb runs."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from unbraid import coda
from unbraid.coda.config import PRESETS, CODAConfig
from unbraid.shared.cli import (
    Changes,
    DataPath,
    ExperimentName,
    Flags,
    ImagePath,
    SplitReading,
    check_verb,
    eval_folder,
    given_flags,
    grouped_flags,
    pack_verb,
    print_next,
    print_results,
    print_segmented,
    run_command,
)
from unbraid.shared.config import Precision
from unbraid.shared.discovery import ExportSettings
from unbraid.shared.errors import InputError

if TYPE_CHECKING:
    _Config = CODAConfig
else:
    _Config = grouped_flags(CODAConfig, PRESETS)


_Source = Annotated[Positional[str], arg(metavar="RUN")]


@dataclass(frozen=True, kw_only=True)
class _Encoder:
    """Changes to the run's own settings."""

    num_slots: int | None = None
    """Use more or fewer slots than in training."""
    seed: int | None = None
    """Sets the noise that slots and pictures start from."""
    restarts: int | None = None
    """Run slot attention from this many noises, and take the most decided."""
    merge_cosine: float | None = None
    """Slots whose attention has a cosine above this are one object."""
    backbone: str | None = None
    """Another place that holds the run's backbone."""
    precision: Precision | None = None
    """Of the frozen backbone. By default the quickest, or fp32 if the run had that."""
    revision: str | None = None
    """The branch, tag or commit of RUN, if that is on the hub."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""


@dataclass(frozen=True, kw_only=True)
class _Model(_Encoder):
    """Changes to the run's own settings."""

    pipeline: str | None = None
    """Another place that holds the run's pipeline."""
    guidance: float | None = None
    """Classifier-free guidance. 1 is none."""
    sampling_steps: int | None = None
    """DDIM steps."""


def _demo(config: _Config, out: Path | None = None, preset: str | None = None) -> None:
    """Pretrain a miniature pipeline, then find and remove generated shapes. Needs no download.

    Args:
        out: The run folder. By default runs/coda-demo-SEED.
        preset: By default scenes-cpu.
    """
    from unbraid.coda.experiments._demo import demo, first_object

    out = out or Path("runs", f"coda-demo-{config.seed}")
    print_results(demo(out, preset=preset, **given_flags(config)).tables().values(), out)
    words = ["coda", "retouch", str(out), str(out / "scene-0.png"), "--remove", first_object()]
    print(f"Next: {shlex.join(words)} --out edited.png")


def _train(data: DataPath, out: Path, preset: str | None = None, *, config: _Config) -> None:
    """Train on images, without labels. The same command again resumes.

    Args:
        data: A folder of images, a COCO, VOC, MOVi or CLEVR folder, or an .npz or HDF5 file.
        out: The run folder: new, empty, or the run to resume.
        preset: By default it suits the data. For photos it is finetune on a GPU, and photos-cpu
            elsewhere.
    """
    coda.train(data, out, preset=preset, **given_flags(config))
    print_results([], out)
    print_next("coda", "segment", out, data, "--out", "objects")


def _eval(
    run: _Source,
    data: DataPath,
    model: Flags[_Model],
    reading: Flags[SplitReading],
    out: Path | None = None,
    protocol: Literal["standard", "coda"] = "standard",
    samples: int | None = None,
    background_labels: int | None = None,
    labels: Path | None = None,
) -> None:
    """Score masks, property prediction and drawn pictures, beside baselines.

    Args:
        run: A run, or a checkpoint in the authors' layout: a folder, or OWNER/MODEL/FOLDER.
        data: Images with masks. Of data in parts, the validation part is used.
        out: Where metrics.json and report.html go. By default a folder in RUN/eval/; the authors'
            checkpoints need it given.
        protocol: standard scores the whole frame; coda scores a 512 px centre crop as CODA does.
        samples: Images to draw again for FID and KID. By default up to 5,000 on a GPU, and on a CPU
            100 for a small pipeline and none for others. 0 loads no diffusion weights.
        background_labels: How many of the first labels of array masks are background.
        labels: A folder with a label PNG for each photo of DATA.
    """
    trained = coda.load(run, **asdict(model))
    if out is None:
        if trained.run is None:
            raise InputError(f"--out is needed, since nothing is written into {run}.")
        out = eval_folder(trained.run.path, [data])
    result = coda.evaluate(
        trained,
        data,
        out,
        protocol=protocol,
        labels=labels,
        samples=samples,
        background_labels=background_labels,
        **asdict(reading),
    )
    print_results(result.tables().values(), out)


def _segment(
    run: _Source,
    images: DataPath,
    out: Path,
    model: Flags[_Encoder],
    reading: Flags[ExportSettings],
) -> None:
    """Write masks, overlays, a table of objects, slot vectors and a COCO file.

    Args:
        run: A run, or a checkpoint in the authors' layout: a folder, or OWNER/MODEL/FOLDER.
        images: An image, a folder of them, a video, or any layout that train takes.
        out: A new or empty folder, or one that segment wrote before.
    """
    print_segmented(coda.load(run, **asdict(model)).export(images, out, **asdict(reading)))


def _edit(
    run: _Source, image: ImagePath, out: Path, changes: Flags[Changes], model: Flags[_Model]
) -> None:
    """Remove objects, keep some alone, or bring some in from another photo.

    Args:
        run: A run, or a checkpoint in the authors' layout: a folder, or OWNER/MODEL/FOLDER.
        image: The photo.
        out: A picture of the photo, its numbered slots, its plain reconstruction and the edit.
    """
    coda.load(run, **asdict(model)).edit(image, out, **asdict(changes))
    print(changes.done(out))


def _retouch(
    run: _Source,
    image: ImagePath,
    out: Path,
    changes: Flags[Changes],
    model: Flags[_Model],
    edits: Path | None = None,
    strength: float | None = None,
) -> None:
    """Remove objects or bring some in, and leave every other pixel of the photo as it is.

    Args:
        run: A run, or a checkpoint in the authors' layout: a folder, or OWNER/MODEL/FOLDER.
        image: The photo; or with --edits, a folder of them.
        out: The photo at its own size, best as .png; or with --edits, a folder.
        edits: A table with a row for each edit: image, and remove, keep, other or bring.
        strength: How much of the region is drawn anew, up to 1. By default 0.9 where an object was
            removed, and 0.3 for a new one or on the miniature.
    """
    trained = coda.load(run, **asdict(model))
    chosen = asdict(changes)
    del chosen["alone"]  # it always is
    if edits is None and image.is_dir():
        raise InputError(f"{image} is a folder, so give a table of --edits.")
    if edits is None:
        trained.retouch(image, out, strength=strength, **chosen)
    elif changes.remove or changes.keep or changes.bring or changes.other:
        raise InputError("With --edits, the table chooses the objects. Leave the other flags out.")
    else:
        trained.retouch_folder(
            image,
            edits,
            out,
            strength=strength,
            max_pixels=changes.max_pixels,
            overwrite=changes.overwrite,
        )
    print(f"Wrote {out}")


def _reproduce(
    name: ExperimentName,
    out: Path,
    config: _Config,
    data: Path | None = None,
    study: Literal["main", "ablation"] = "main",
    seeds: tuple[int, ...] = (0,),
) -> None:
    """Run one of the paper's experiments. The same command again goes on where it stopped.

    Args:
        name: ablation, on the miniature; or voc, coco, movi-c or movi-e, which need GPUs for days.
        out: Where the runs, metrics.json and report.html go.
        data: The data set, for all but ablation.
        study: With ablation, a data set is trained with each part switched off too.
        seeds: One run is trained for each.
    """
    from unbraid.coda.experiments import reproduce

    table = reproduce(name, out, data=data, study=study, seeds=seeds, **given_flags(config))
    print_results([table], out)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `coda`, and return its exit status."""
    return run_command(
        "coda",
        "Find and edit the objects in photos, with slots that condition a diffusion model.",
        {
            "demo": _demo,
            "check": check_verb("coda", _Config),
            "train": _train,
            "eval": _eval,
            "segment": _segment,
            "retouch": _retouch,
            "edit": _edit,
            "pack": pack_verb("coda"),
            "reproduce": _reproduce,
        },
        arguments,
    )
