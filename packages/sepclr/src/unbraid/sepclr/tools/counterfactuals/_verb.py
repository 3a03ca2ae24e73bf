"""From patients to what they would be without their salient part, and the files that show it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.decoder import joint_codes
from unbraid.sepclr.exports import write_frame
from unbraid.sepclr.geometry import Floats
from unbraid.sepclr.inference import TrainedSepCLR, opened
from unbraid.sepclr.recipes.patches import PatchInputs
from unbraid.sepclr.tools.counterfactuals._decoder import Decoder, decoder_of
from unbraid.sepclr.tools.counterfactuals._patches import retouched
from unbraid.sepclr.tools.counterfactuals._tables import TableDecoder
from unbraid.shared.data import evenly_spaced
from unbraid.shared.errors import InputError, reporting_warnings
from unbraid.shared.report import Report, Table, to_picture
from unbraid.shared.training import output_folder

_AT_ONCE = 32
_SHOWN = 16
_KINDS = ("original", "removed", "swapped")

Samples: TypeAlias = Tensor | pd.DataFrame


class Counterfactuals(NamedTuple):
    """What `counterfactual` made of N patients.

    Attributes:
        patients: A row for each: `id`; `donor`, whose salient part it is given; and its `severity`
            and `severity_removed`, where 1 is as far from the controls' mean as the median control.
            A table adds how many of its values were `clipped`, and how many `filled` in.
        original: Images as the model sees them, `(N, 3, H, W)` in 0..1; or a DataFrame of the
            features that it uses, in your units and with missing cells filled in.
        removed: The same without the salient part.
        swapped: The same with the donor's.
    """

    patients: pd.DataFrame
    original: Samples
    removed: Samples
    swapped: Samples


@reporting_warnings()
def counterfactual(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: object,
    out: str | os.PathLike[str] | None = None,
    *,
    swap: str | None = None,
    count: int = 1000,
    steps: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Counterfactuals:
    """Show patients with their salient part removed, and swapped for another's.

    The first call trains a decoder on `data`, which then needs its controls. The run keeps it.
    A run of the preset `patches` needs none: it paints over the salient patches.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. Without groups, every row is taken for a patient.
        out: A folder for the pictures or tables, and a report.
        swap: The id of the patient whose part all are given. By default each gets the next one's.
        count: The most patients to take, from the first on.
        steps: Of the decoder for images. By default 1,500; more go on from there.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`.

    Returns:
        The patients as they are, without their part, and with the other.
    """
    model = opened(run)
    config = model.config
    if model.inputs.preprocessing.kind == "volumes" or config.encoder == "frozen":
        raise InputError("The decoder draws tables and images, and no volumes or frozen features.")
    if config.objective == "simclr":
        raise InputError("--objective simclr has one space, and so no salient part.")
    if count < 1 or (steps is not None and steps < 1):
        raise InputError("--count and --steps should be at least 1.")
    names = ["report.html", "patients.csv", *(f"{kind}.csv" for kind in _KINDS)]
    outputs = None if out is None else output_folder(out, "counterfactual", overwrite, names)
    cohort = model.read(data, labelled=None, **options)
    rows = np.flatnonzero(cohort.is_target)[:count]
    if not len(rows):
        raise InputError(f"{cohort.origin} has only controls, who have no salient part.")
    if swap is not None and swap not in cohort.ids:
        raise InputError(f"--swap: {cohort.origin} has no id {swap}. One is {cohort.ids[rows[0]]}.")
    given = np.roll(rows, -1) if swap is None else np.flatnonzero(cohort.ids == swap)[:1]
    patients = cohort.subset(rows)
    donors = cohort.subset(given)
    made: Sequence[Samples]
    if isinstance(model.inputs, PatchInputs):
        made, severities = retouched(model, model.inputs, patients, donors)
    else:
        decoder = decoder_of(model, cohort, steps)
        make = _of_table if isinstance(decoder.part, TableDecoder) else _of_images
        made, codes = make(model, decoder, patients, donors)
        severities = [decoder.centroid.severity(code) for code in codes]
    table = pd.DataFrame({"id": patients.ids, "donor": np.resize(donors.ids, len(rows))})
    table["severity"], table["severity_removed"] = severities
    found = Counterfactuals(table.assign(**model.inputs.preprocessing.repairs(patients)), *made)
    if outputs is not None:
        with outputs.writing() as stage:
            _write(stage, found)
    return found


def _of_table(
    model: TrainedSepCLR, decoder: Decoder, patients: Cohort, donors: Cohort
) -> tuple[list[Samples], list[Floats]]:
    def salient(cohort: Cohort) -> Floats:
        return model.learned_codes(model.inputs(cohort)).salient

    part = decoder.part
    assert isinstance(part, TableDecoder)
    own = salient(patients)
    names = [patients.features[column] for column in part.kept]
    original, _ = part.moved(patients, np.zeros_like(own))
    removed, healed = part.moved(patients, decoder.centroid.origin - own)
    swapped, _ = part.moved(patients, salient(donors) - own)
    ids = pd.Index(patients.ids, name="id")
    tables = [pd.DataFrame(values, ids, names) for values in (original, removed, swapped)]
    return tables, [own, salient(healed)]


@torch.no_grad()
def _of_images(
    model: TrainedSepCLR, decoder: Decoder, patients: Cohort, donors: Cohort
) -> tuple[list[Samples], list[Floats]]:
    def batches(images: Tensor) -> Iterator[Tensor]:
        return (batch.to(model.device) for batch in images.split(_AT_ONCE))

    def part(images: Tensor) -> Tensor:
        return torch.cat(
            [decoder.part(x, joint_codes(model.model, x)).cpu() for x in batches(images)]
        )

    original, other = (model.inputs(c).batch(range(len(c))) for c in (patients, donors))
    removed = (original - part(original)).clamp(0, 1)
    codes = [
        torch.cat([model.model(x).salient.cpu() for x in batches(i)]) for i in (original, removed)
    ]
    return [original, removed, (removed + part(other)).clamp(0, 1)], [s.numpy() for s in codes]


def _write(folder: Path, found: Counterfactuals) -> None:
    table = found.patients.copy()
    before, after = table[["severity", "severity_removed"]].median()
    report = Report(
        "Counterfactuals",
        f"{len(table)} patients. Their median severity is {before:.2f}, and {after:.2f} without "
        "the salient part; the median control has 1. This shows what the model takes to be "
        "salient, and not how a patient would look if well.",
    )
    if isinstance(found.original, pd.DataFrame):
        for kind in _KINDS:
            write_frame(folder / f"{kind}.csv", getattr(found, kind).reset_index())
        change = (found.removed - found.original).abs().median() / found.original.std()
        lines = [
            [name, *(f"{values[name].median():.4g}" for values in found[1:3])]
            for name in change.nlargest(_SHOWN).index
        ]
        header = ["feature", "median", "median without"]
        report.table("The features that change most", Table(header, lines))
    else:
        table["file"] = [f"{number:05}.png" for number in range(len(table))]
        for kind in _KINDS:
            (folder / kind).mkdir()
            for name, image in zip(table["file"], getattr(found, kind), strict=True):
                to_picture(image).save(folder / kind / name)
        shown = evenly_spaced(len(table), _SHOWN)
        rows = [(table["id"][n], [to_picture(images[n]) for images in found[1:]]) for n in shown]
        report.gallery("Patients", _KINDS, rows, "patients.csv names each one's donor.")
    write_frame(folder / "patients.csv", table)
    report.save(folder / "report.html")
