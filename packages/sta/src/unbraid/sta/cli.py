"""The `sta` command. Heavy imports wait until a verb runs."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from unbraid import sta
from unbraid.shared.cli import (
    DataPath,
    Flags,
    Overwrite,
    RunFolder,
    check_verb,
    eval_folder,
    given_flags,
    grouped_flags,
    pack_verb,
    print_next,
    print_results,
    run_command,
)
from unbraid.shared.errors import InputError, Limits
from unbraid.sta.config import PRESETS, STAConfig, VideoReading

if TYPE_CHECKING:
    _Config = STAConfig
else:
    _Config = grouped_flags(STAConfig, PRESETS)


def _demo(config: _Config, out: Path | None = None, preset: str | None = None) -> None:
    """Generate moving digits, train on them, and score on new ones. Needs no download.

    Args:
        out: The run folder. By default runs/sta-demo-SEED.
        preset: By default a short digits-cpu.
    """
    from unbraid.sta.experiments import demo

    out = out or Path("runs", f"sta-demo-{config.seed}")
    print_results([demo(out, preset=preset, **given_flags(config)).table()], out)
    print(f"Next: {shlex.join(['sta', 'traverse', str(out)])} --out motions.gif")


def _train(data: DataPath, out: Path, preset: str | None = None, *, config: _Config) -> None:
    """Find motions or behaviours, or learn your own from --labels. The same command resumes.

    Args:
        data: A video, a folder of videos or frames, keypoints from DeepLabCut or SLEAP, an .npz or
            HDF5 file of sequences, a factor grid like Shapes3D, or a folder of MNIST.
        out: The run folder: new, empty, or the run to resume.
        preset: The settings to start from. By default they suit the data.
    """
    trained = sta.train(data, out, preset=preset, **given_flags(config))
    print_results([*trained.evaluation.tables().values()] if trained.evaluation else [], out)
    if "videos" in trained.run.record["data"]:
        print_next("sta", "annotate", out, data, "--out", "motions.csv")


def _load(
    run: str | Path, device: str, names: Path | None
) -> "sta.TrainedSTA | sta.TrainedBehaviour":
    trained = sta.load(run, device=device)
    if names is None:
        return trained
    if not isinstance(trained, sta.TrainedBehaviour):
        raise InputError(f"--names is for behaviours, and {run} holds motions.")
    return trained.named(names)


def _eval(
    run: RunFolder,
    data: DataPath,
    reading: Flags[VideoReading],
    out: Path | None = None,
    labels: Path | None = None,
    signals: Path | None = None,
    subjects: Path | None = None,
    split: str | None = None,
    names: Path | None = None,
    device: str = "auto",
) -> None:
    """Score a run beside baselines, on the part of the data that it did not train on.

    Args:
        run: A run's folder or hub id.
        data: Anything that train takes. True spikes, if it has them, are scored too.
        out: Where metrics.json and report.html go. By default a folder in RUN/eval/.
        labels: A table of video, start, end and label, or from BORIS, to score against.
        signals: A table of video, seconds and any numbers, to correlate the fields with.
        subjects: A table of video and subject. No subject that was trained on is scored.
        split: The part of the data to score, or all. By default val/ or test/, if it has parts.
        names: A table of field and name. Fields with one name become one behaviour.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    out = out or eval_folder(run, [data])
    result = sta.evaluate(
        _load(run, device, names),
        data,
        out,
        labels=labels,
        signals=signals,
        subjects=subjects,
        split=split,
        **asdict(reading),
    )
    print_results([*result.tables().values()], out)


def _annotate(
    run: RunFolder,
    videos: Annotated[Positional[Path], arg(metavar="VIDEOS")],
    out: Path,
    reading: Flags[VideoReading],
    names: Path | None = None,
    device: str = "auto",
) -> None:
    """Write when each motion occurs and how fast, and a table of its bouts.

    Args:
        run: A run's folder or hub id.
        videos: A video, a folder of videos or frames, or a file of sequences.
        out: A .csv, .tsv or .xlsx file. The bouts go beside it, as NAME.bouts.csv or the like.
        names: A table of field and name. Fields with one name become one behaviour.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    table, bouts = _load(run, device, names).export(videos, out, **asdict(reading))
    print(f"Wrote {table} and {bouts}, and for BORIS {table.with_suffix('.boris')}")


def _overlay(
    run: RunFolder,
    video: Annotated[Positional[Path], arg(metavar="VIDEO")],
    out: Path,
    reading: Flags[VideoReading],
    keypoints: Path | None = None,
    names: Path | None = None,
    device: str = "auto",
) -> None:
    """Draw each animal's track and behaviour on the video, at its own size.

    Args:
        run: A run's folder or hub id.
        video: One video, one folder of frames, or one file of keypoints to draw alone.
        out: An .mp4 file.
        keypoints: For a run that was trained on keypoints, those of this video.
        names: A table of field and name. Fields with one name become one behaviour.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    sta.overlay(_load(run, device, names), video, out, keypoints=keypoints, **asdict(reading))
    print(f"Wrote {out}")


def _compare(
    run: RunFolder,
    videos: Annotated[Positional[Path], arg(metavar="VIDEOS")],
    groups: Path,
    reading: Flags[VideoReading],
    out: Path | None = None,
    bin_minutes: float | None = None,
    names: Path | None = None,
    device: str = "auto",
) -> None:
    """Give each animal's usage, bouts and transitions, and test whether groups differ.

    Args:
        run: A run's folder or hub id.
        videos: A folder of videos, or of keypoints.
        groups: A table of video and group, and if need be of animal, subject and cage. A subject
            that is in several groups is compared with itself.
        out: Where the tables and report.html go. By default a folder in RUN/eval/.
        bin_minutes: Also give the course of each behaviour over time, in bins of this length.
        names: A table of field and name. Fields with one name become one behaviour.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    out = out or eval_folder(run, [videos, groups])
    trained = _load(run, device, names)
    result = sta.compare(trained, videos, groups, out, bin_minutes=bin_minutes, **asdict(reading))
    print_results([result.table()], out, result.verdict())


def _traverse(
    run: RunFolder,
    out: Path,
    frame: Annotated[Positional[Path | None], arg(metavar="FRAME")] = None,
    fields: tuple[int, ...] = (),
    speed: tuple[float, ...] = (1.0,),
    steps: int | None = None,
    seconds: float = 0.0,
    part: Literal["both", "potential", "rotational"] = "both",
    max_pixels: int = Limits.max_pixels,
    device: str = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Apply one field or several to a frame, and write the film.

    Args:
        run: A run's folder or hub id.
        out: A .gif or .mp4 file.
        frame: An image or a video. By default a frame from training.
        fields: The fields to apply together, counted from 0. By default each alone, side by side.
        speed: One for all, or one per field. 1 is the usual speed, and below 0 goes backwards.
        steps: By default as many as a training clip has. The frames blur beyond that.
        seconds: The moment to start from, if FRAME is a video.
        part: Follow only one part of each field.
        max_pixels: Refuse a frame with more pixels than this.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    sta.load(run, device=device).traverse(
        frame,
        fields or None,
        speed=speed,
        steps=steps,
        seconds=seconds,
        part=part,
        out=out,
        max_pixels=max_pixels,
        overwrite=overwrite,
    )
    print(f"Wrote {out}")


def _reproduce(
    name: Positional[Literal["mnist", "shapes3d"]],
    data: Path,
    out: Path,
    config: _Config,
    study: Literal["main", "baselines", "rivals", "claims", "variants", "all"] = "main",
    seeds: tuple[int, ...] = (0,),
    preset: Literal["cpu", "small", "paper"] | None = None,
) -> None:
    """Run one of the paper's experiments, and print its scores.

    Args:
        name: The experiment.
        data: A folder that holds MNIST or 3dshapes.h5 somewhere inside it, or any grid.
        out: A folder for the runs and their table. The same command again resumes.
        study: main trains the model; baselines the dense and the supervised one; rivals β-VAE,
            FactorVAE and SlowVAE; claims the model and those rivals; variants the model, with
            separate spikes and with our additions. All get the same steps, batches and networks.
        seeds: A run for each.
        preset: paper; small, which is its model on a CPU and the default for claims; or cpu, which
            has our additions.
    """
    from unbraid.sta.experiments import reproduce

    settings = given_flags(config)
    table = reproduce(name, out, data=data, study=study, seeds=seeds, preset=preset, **settings)
    print_results([table], out)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `sta`, and return its exit status."""
    return run_command(
        "sta",
        "Split the motion in video into a few independent transformations.",
        {
            "demo": _demo,
            "check": check_verb("sta", _Config),
            "train": _train,
            "eval": _eval,
            "annotate": _annotate,
            "overlay": _overlay,
            "compare": _compare,
            "traverse": _traverse,
            "pack": pack_verb("sta"),
            "reproduce": _reproduce,
        },
        arguments,
    )
