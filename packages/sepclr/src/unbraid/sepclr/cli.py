"""The `sepclr` command. Heavy imports wait until a verb runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from unbraid import sepclr
from unbraid.sepclr.config import PRESETS, Columns, Layout, SepCLRConfig
from unbraid.shared.cli import (
    Flags,
    Reading,
    RunFolder,
    check_verb,
    eval_folder,
    given_flags,
    grouped_flags,
    pack_verb,
    print_next,
    print_results,
    print_table,
    run_command,
)
from unbraid.shared.config import Count, Precision
from unbraid.shared.errors import Limits

if TYPE_CHECKING:
    from unbraid.sepclr.evaluation import Evaluation

if TYPE_CHECKING:
    _Config = SepCLRConfig
else:
    _Config = grouped_flags(SepCLRConfig, PRESETS)

_Data = Annotated[Positional[tuple[Path, ...]], arg(metavar="DATA")]


@dataclass(frozen=True, kw_only=True)
class _Reading(Reading):
    """How files are read and written."""

    max_voxels: Count = Limits.max_voxels
    """Refuse a volume with more voxels than this."""
    max_cells: Count = Limits.max_cells
    """Refuse a table with more cells than this."""


@dataclass(frozen=True, kw_only=True)
class _Loading:
    """Where the run is opened."""

    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    backbone: str | None = None
    """Another place that holds the run's frozen backbone."""
    precision: Precision | None = None
    """Of that backbone. By default the quickest, or fp32 if the run had that."""


@dataclass(frozen=True, kw_only=True)
class _Rows(Layout):
    """How the table is stored, where that differs from the run's."""

    id: str | None = None
    """The column that names each row."""
    path: str | None = None
    """The column of paths."""


def _demo(config: _Config, out: Path | None = None, preset: str | None = None) -> None:
    """Generate a cohort with a planted factor, train on it, and score it. Needs no download.

    Args:
        out: The run folder. By default runs/sepclr-demo-SEED.
        preset: Settings to use in place of the demo's own, which are a smaller photos-cpu.
    """
    from unbraid.sepclr.experiments import demo

    out = out or Path("runs", f"sepclr-demo-{config.seed}")
    _show(demo(out, preset=preset, **given_flags(config)), out)


def _train(data: _Data, out: Path, preset: str | None = None, *, config: _Config) -> None:
    """Learn the two spaces, and score them on held-out subjects. The same command again resumes.

    Args:
        data: A CSV, TSV, xlsx, Parquet or AnnData table; an .npz of images and labels; a folder
            with a subfolder per group; or two or more folders, one per group.
        out: The run folder: new, empty, or the run to resume.
        preset: The settings to start from. By default they suit the data.
    """
    model = sepclr.train(data, out, preset=preset, **given_flags(config))
    if model.evaluation is not None:
        _show(model.evaluation, out)
    else:
        print(f"No rows were held out, so there are no scores. Report: {out / 'report.html'}")
    result = model.evaluation
    if result is None or result.finding.significant or result.scores["model"]["subtypes"]:
        print_next("sepclr", "subtypes", out, *data, "--out", "subtypes.csv")
    print_next("sepclr", "embed", out, *data, "--out", "codes.csv")


def _eval(
    run: RunFolder,
    data: _Data,
    columns: Flags[Columns],
    reading: Flags[_Reading],
    loading: Flags[_Loading],
    out: Path | None = None,
    new_subjects: bool = False,
) -> None:
    """Score a run on subjects that it never saw, and say whether its subtypes replicate in them.

    Args:
        run: A run's folder or hub id. Columns default to the ones that it was trained with.
        data: The run's own data, or another cohort.
        out: Where metrics.json and report.html go. By default a folder in RUN/eval/.
        new_subjects: These are other people, even where their names are those of the run's.
            A packed run cannot check that, and gives no verdict without this.
    """
    model = sepclr.load(run, **asdict(loading))
    out = out or eval_folder(run, data)
    options = asdict(reading) | given_flags(columns)
    _show(sepclr.evaluate(model, data, out, new_subjects=new_subjects, **options), out)


def _embed(
    run: RunFolder,
    data: _Data,
    out: Path,
    reading: Flags[_Reading],
    loading: Flags[_Loading],
    layout: Flags[_Rows],
) -> None:
    """Write each sample's id with its common and salient codes. The data needs no groups.

    Args:
        run: A run's folder or hub id.
        data: Samples of the kind that the run was trained on.
        out: A .csv, .tsv, .xlsx or .parquet file; or for AnnData an .h5ad, which is a copy of it.
    """
    model = sepclr.load(run, **asdict(loading))
    table = model.embed(data, out, **asdict(reading), **given_flags(layout))
    print(f"Wrote {len(table)} rows to {out}")


def _subtypes(
    run: RunFolder,
    data: _Data,
    out: Path,
    reading: Flags[_Reading],
    loading: Flags[_Loading],
    layout: Flags[_Rows],
    k: int | None = None,
    outcome: tuple[str, ...] = (),
) -> None:
    """Write each patient's subtype, confidence and severity, and each subtype's markers.

    Args:
        run: A run's folder or hub id. Its own cohort defines the subtypes.
        data: That cohort, or new patients. Without groups, every row is taken for a patient.
        out: A .csv, .tsv, .xlsx or .parquet file, or for AnnData an .h5ad. The markers go beside
            it, as NAME.markers.csv or the like.
        k: The number of subtypes. By default the evidence picks one, or none.
        outcome: Columns to compare the subtypes on: a category, a number, or TIME:EVENT for a time
            to an event. By default those of training.
    """
    model = sepclr.load(run, **asdict(loading))
    options = asdict(reading) | given_flags(layout)
    if outcome:
        options["outcome"] = outcome
    found = sepclr.subtypes(model, data, out, k=k, **options)
    for table in found.tables().values():
        print_table(*table)
    sides = [
        name for name in ("markers", "axes", "outcomes", "survival") if len(getattr(found, name))
    ]
    print(f"{found.verdict}\nWrote {len(found.patients)} patients to {out}.")
    if sides:
        print(f"Beside it are the tables of {' and '.join(sides)}.")


def _heatmaps(
    run: RunFolder,
    data: _Data,
    out: Path,
    reading: Flags[_Reading],
    loading: Flags[_Loading],
    layout: Flags[_Rows],
) -> None:
    """Write a heat map of what is salient in each patient's image, at the image's own size.

    Args:
        run: A run's folder or hub id, of the preset patches.
        data: Images. Without groups, every one is taken for a patient's.
        out: A folder for the maps, their overlays, a table of their peaks, and a report.
    """
    model = sepclr.load(run, **asdict(loading))
    sepclr.heatmaps(model, data, out, **asdict(reading), **given_flags(layout))
    print(f"Report: {out / 'report.html'}")


def _counterfactual(
    run: RunFolder,
    data: _Data,
    out: Path,
    reading: Flags[_Reading],
    loading: Flags[_Loading],
    layout: Flags[_Rows],
    swap: str | None = None,
    count: int = 1000,
    steps: int | None = None,
) -> None:
    """Show patients with their salient part removed, and swapped for another's.

    Args:
        run: A run's folder or hub id, of a table or of images.
        data: Patients. The first use trains a decoder on this, and so needs the controls too.
        out: A folder for the pictures or tables, and a report.
        swap: The id of the patient whose part all are given. By default each gets the next one's.
        count: The most patients to take, from the first on.
        steps: Of the decoder for images. By default 1,500; more go on from there.
    """
    model = sepclr.load(run, **asdict(loading))
    options = asdict(reading) | given_flags(layout)
    found = sepclr.counterfactual(model, data, out, swap=swap, count=count, steps=steps, **options)
    before, after = found.patients[["severity", "severity_removed"]].median()
    print(f"The median severity goes from {before:.2f} to {after:.2f} without the salient part.")
    print(f"Report: {out / 'report.html'}")


def _reproduce(
    name: Positional[
        Literal[
            "digits-on-cifar",
            "sprites-on-digits",
            "cohorts",
            "more-tables",
            "lesions",
            "subtypes",
            "statistics",
        ]
    ],
    data: Path,
    config: _Config,
    out: Path | None = None,
    study: Literal["main", "sepvae", "frozen", "pretrained", "ablation", "independence"] = "main",
    seeds: tuple[int, ...] = (0,),
    preset: Literal["small", "cpu", "short", "fine-tune", "paper"] | None = None,
) -> None:
    """Run one of the paper's experiments, and print it beside the published figures.

    Args:
        name: The experiment. The last five are ours, on real tables and images.
        data: A folder that holds MNIST and CIFAR-10, or the cohorts, somewhere inside it.
        out: A folder for the runs and their table; by default runs/NAME. The same command again
            resumes.
        study: Which table to make. Only digits-on-cifar has more than main.
        seeds: A run is made for each row and each of these.
        preset: The budget. By default small, which keeps the paper's model, for ablation; fine-tune
            for pretrained; short for independence; or cpu.
    """
    from unbraid.sepclr.experiments import reproduce

    settings = given_flags(config)
    out = out or Path("runs", name)
    table = reproduce(name, out, data=data, study=study, seeds=seeds, preset=preset, **settings)
    print_results([table], out)


def _show(result: "Evaluation", out: Path) -> None:
    print_results(result.tables().values(), out, result.verdict())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `sepclr`, and return its exit status."""
    return run_command(
        "sepclr",
        "Separate what is specific to patients from what they share with controls.",
        {
            "demo": _demo,
            "check": check_verb("sepclr", _Config, _Data),
            "train": _train,
            "eval": _eval,
            "embed": _embed,
            "subtypes": _subtypes,
            "heatmaps": _heatmaps,
            "counterfactual": _counterfactual,
            "pack": pack_verb("sepclr"),
            "reproduce": _reproduce,
        },
        arguments,
    )
