"""The verbs that train and score runs: demo, train, eval and reproduce."""

# ruff: noqa: D417 (a group of flags takes its help from its own dataclass)

from dataclasses import asdict
from pathlib import Path
from typing import Literal

from unbraid import psa
from unbraid.psa.cli._flags import ConfigFlags, ModelFlags
from unbraid.shared.cli import (
    DataPath,
    ExperimentName,
    Flags,
    RunFolder,
    SplitReading,
    eval_folder,
    given_flags,
    print_next,
    print_results,
)


def demo_verb(config: ConfigFlags, out: Path | None = None, preset: str | None = None) -> None:
    """Generate scenes, train on them, and score on new ones. Needs no download.

    Args:
        out: The run folder. By default runs/psa-demo-SEED.
        preset: By default sprites-cpu.
    """
    from unbraid.psa.experiments import demo

    out = out or Path("runs", f"psa-demo-{config.seed}")
    print_results(demo(out, preset=preset, **given_flags(config)).tables().values(), out)


def train_verb(
    data: DataPath,
    out: Path,
    preset: str | None = None,
    *,
    config: ConfigFlags,
    seeds: tuple[int, ...] = (),
) -> None:
    """Train on images, or teach find from corrected photos. The same command again resumes.

    Args:
        data: A folder of images, a COCO, VOC, MOVi or CLEVR folder, or an .npz or HDF5 file.
        out: The run folder: new, empty, or the run to resume.
        preset: A named set of defaults. By default one is chosen that suits the data.
        seeds: Train one run from each, as OUT/seed-S, for compare.
    """
    if seeds:
        psa.train_seeds(data, out, seeds, preset=preset, **given_flags(config))
        print_next("psa", "compare", out, "--data", data)
        return
    psa.train(data, out, preset=preset, **given_flags(config))
    print_results([], out)
    print_next("psa", "segment", out, data, "--out", "objects")


def eval_verb(
    run: RunFolder,
    data: DataPath,
    model: Flags[ModelFlags],
    reading: Flags[SplitReading],
    out: Path | None = None,
    protocol: Literal["standard", "coda"] = "standard",
    background_labels: int | None = None,
    labels: Path | None = None,
) -> None:
    """Score a run against true masks, beside baselines.

    Args:
        run: A run's folder or hub id.
        data: Images with masks. Of data in parts, the validation part is used.
        out: Where metrics.json and report.html go. By default a folder in RUN/eval/.
        protocol: standard scores the whole frame; coda scores a 512 px centre crop as CODA does.
        background_labels: How many of the first labels of array masks are background.
        labels: Masks of the photos of DATA, in any form that --labelled takes.
    """
    trained = psa.load(run, **asdict(model))
    out = out or eval_folder(run, [data])
    result = psa.evaluate(
        trained,
        data,
        out,
        protocol=protocol,
        labels=labels,
        background_labels=background_labels,
        **asdict(reading),
    )
    print_results(result.tables().values(), out)


def reproduce_verb(
    name: ExperimentName,
    out: Path,
    config: ConfigFlags,
    data: Path | None = None,
    seeds: tuple[int, ...] = (),
) -> None:
    """Run one of the papers' experiments. The same command again goes on where it stopped.

    Args:
        name: points, scenes, crowded, discs or photos for PSA; clevr to check that preset on a
            GPU; additivity for the additive decoder as its paper trains it, and additive for
            ours. Each has its own settings.
        out: Where the runs, metrics.json and report.html go.
        data: For photos, a data set with masks. The others generate their data.
        seeds: By default three; five for points and additive, and one for clevr.
    """
    from unbraid.psa.experiments import reproduce

    table = reproduce(name, out, data=data, seeds=seeds or None, **given_flags(config))
    print_results([table], out)
