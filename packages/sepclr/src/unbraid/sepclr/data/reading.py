"""From whatever the user gives to a checked `Cohort`."""

import hashlib
import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import Cohort, Flags, Kind, Matrix, Schema, listed
from unbraid.sepclr.data.columns import CohortTable
from unbraid.sepclr.data.features import read_features
from unbraid.sepclr.data.groups import read_groups
from unbraid.sepclr.data.sources import (
    GIVEN_ARRAYS,
    Phenotypes,
    Source,
    files_of,
    open_source,
    widen,
)
from unbraid.sepclr.data.subjects import (
    find_subjects_by_heading,
    find_subjects_by_values,
    join_copies,
    read_subjects,
)
from unbraid.shared.data import (
    ArrayVolumes,
    ImageReading,
    ImageSet,
    VolumeFiles,
    check_images,
    evenly_spaced,
)
from unbraid.shared.data.tables import TableOptions
from unbraid.shared.errors import USUAL_LIMITS, Limits, warn
from unbraid.shared.outputs import note_inputs

_PATHS_TRIED = 20
_IMAGES_TRIED = 9
_LEAST_COLOUR = 0.01  # the mean difference between the channels of an image that is not grey


@dataclass(frozen=True)
class _Samples:
    """A cohort's samples, and their part of its `schema`."""

    kind: Kind
    values: ImageSet | Matrix
    digests: list[str]
    schema: Schema
    kept_rows: list[int] | slice
    features: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def read_cohort(
    data: object,
    columns: Columns,
    *,
    labelled: bool | None = True,
    schema: Schema | None = None,
    reading: ImageReading | None = None,
    skip_bad: bool = False,
    limits: Limits = USUAL_LIMITS,
) -> Cohort:
    """Read and check a cohort.

    Args:
        data: Whatever `train` takes.
        columns: How it is stored, and what its columns mean.
        labelled: Whether it must have groups. False looks only at its samples and ids, and None
            reads its groups and subjects if it has them.
        schema: That of the run that is applied to it.
        reading: How the run that is resumed reads images.
        skip_bad: Go on without files that cannot be read.
        limits: The largest inputs that are read.

    Returns:
        The cohort.
    """
    source, columns = _open(data, columns, labelled, schema, limits)
    table = CohortTable(source, columns, labelled)
    groups = np.full(len(table.rows), "")
    is_target = np.full(len(table.rows), table.optional)
    if labelled or (table.optional and table.group):
        groups, is_target = read_groups(table, schema.left_out if schema else ())

    named_subject = table.subject
    files = _files(table, source, limits)
    if files is None:
        samples = _read_rows(table, source, is_target, schema, find_subjects=bool(labelled))
    else:
        files.set_reading(reading or _image_reading(columns, schema))
        samples = _read_files(files, table, source, skip_bad)
    table.rows = table.rows.iloc[samples.kept_rows]
    groups = groups[samples.kept_rows]
    is_target = is_target[samples.kept_rows]

    if labelled and not table.subject:
        find_subjects_by_heading(table, is_target, samples.schema.columns)
    subjects = ids = table.ids()
    own_names = None if table.id else table.own_names(samples.schema.columns)
    if own_names is not None:
        ids = own_names
    if table.subject and labelled is not False:
        subjects = read_subjects(table, table.subject, is_guessed=named_subject is None)
    if labelled:
        matrix = None if isinstance(samples.values, ImageSet) else samples.values
        subjects = join_copies(table, subjects, samples.digests, matrix)
    if both := sorted(set(subjects[is_target]) & set(subjects[~is_target])):
        warn(f"{source.origin}: {listed(both)} is in both groups. Its rows are kept together.")

    attributes = table.attributes(groups, is_target) if labelled else {}
    outcomes = table.outcomes()
    were_categories = schema.adjusted if schema else {}
    adjusters = {name: table.attribute(name, were_categories.get(name)) for name in table.adjusted}
    return Cohort(
        origin=source.origin,
        kind=samples.kind,
        samples=samples.values,
        features=samples.features,
        ids=ids,
        digests=samples.digests,
        skipped=samples.skipped,
        subjects=subjects,
        has_subjects=bool(table.subject or table.id),
        groups=groups,
        is_target=is_target,
        attributes=attributes,
        supervised=table.supervised,
        given_split=np.char.lower(table.text(table.split)) == "train" if table.split else None,
        places=table.rows.index.to_numpy(),
        adjusters=adjusters,
        schema=replace(
            samples.schema,
            adjusted={name: adjuster.categorical for name, adjuster in adjusters.items()},
            id=table.id,
            long=source.long,
            quantity=source.quantity,
            left_out=table.left_out,
        ),
        roles=table.roles(),
        notes=list(dict.fromkeys(table.notes)),
        others=table.others(samples.schema.columns),
        outcomes=outcomes,
        settings=columns,
    )


def in_colour(images: ImageSet) -> bool:
    """Whether any of a few of them is not grey."""
    for index in evenly_spaced(len(images), _IMAGES_TRIED):
        image = images[index]
        if len(image) == 3 and (image - image[0]).abs().mean() >= _LEAST_COLOUR:
            return True
    return False


def _open(
    data: object, columns: Columns, labelled: bool | None, schema: Schema | None, limits: Limits
) -> tuple[Source, Columns]:
    """The source, wide and with its phenotypes; and the settings with its column of ids."""
    columns = columns.columns()
    trained_id = schema.id if schema else None
    if schema:
        columns = columns.replace(
            long=columns.long or schema.long, quantity=columns.quantity or schema.quantity
        )
    options = TableOptions(
        text=[
            columns.id or trained_id or "id",
            columns.subject or "subject",
            columns.path or "path",
        ],
        missing=columns.missing,
        strays_are_missing=True,
        encoding=columns.encoding,
        decimal=columns.decimal,
        max_cells=limits.max_cells,
    )

    def read_phenotypes(file: str) -> Phenotypes:
        own = replace(options, sheet=columns.phenotypes_sheet, sheet_flag="--phenotypes-sheet")
        return Phenotypes.read(file, columns.id, own)

    # New data may need no phenotypes, and the run's own file of them may be gone.
    phenotypes = None
    if columns.phenotypes:  # even if it is not needed now, it must never be replaced
        note_inputs([Path(columns.phenotypes).expanduser()])
    if columns.phenotypes and (
        schema is None or (columns.transpose and Path(columns.phenotypes).is_file())
    ):
        phenotypes = read_phenotypes(columns.phenotypes)
    layout = replace(
        options,
        sheet=columns.sheet,
        transpose=columns.transpose,
        quantity=columns.quantity,
        samples=phenotypes.table.index.tolist() if phenotypes else (),
    )
    source = open_source(data, layout, columns.layer, limits)
    if columns.id is None and trained_id in source.table:
        columns = columns.replace(id=trained_id)
    source = widen(source, columns)
    if columns.phenotypes and (schema is None or not _has_all_columns(source, columns, labelled)):
        phenotypes = phenotypes or read_phenotypes(columns.phenotypes)
        source = phenotypes.join(source, source.id or columns.id)
    columns = columns.replace(id=source.id or columns.id)

    has_names = (
        columns.id or columns.path or {"id", "path"} & {name.lower() for name in source.table}
    )
    if trained_id and not has_names and source.origin != GIVEN_ARRAYS:
        warn(
            f"{source.origin} has no column {trained_id}, so its rows are named by their numbers. "
            "Name another with --id."
        )
    return source, columns


def _has_all_columns(source: Source, columns: Columns, labelled: bool | None) -> bool:
    needed = {*columns.adjust}
    if source.matrix is None:
        needed.update(columns.features)
    if labelled is not False:
        needed.update(filter(None, [columns.group or "group", columns.subject]))
        needed.update(columns.covariates, columns.probe, columns.attributes)
    if labelled:
        needed.update(part for outcome in columns.outcome for part in outcome.split(":"))
    return needed <= set(source.table)


def _files(table: CohortTable, source: Source, limits: Limits) -> ImageSet | None:
    """The source's images or volumes, or those that its table names, if there are any."""
    if source.samples is not None or table.path is None:
        return source.samples
    names = [name.replace("\\", "/") for name in table.text(table.path)]
    # CheXpert's paths begin with the name of the table's own folder.
    for root in (source.root, source.root.resolve().parent):
        if any((root / name).exists() for name in names[:_PATHS_TRIED]):
            return files_of(root, names, limits)
    return files_of(source.root, names, limits)


def _image_reading(columns: Columns, schema: Schema | None) -> ImageReading:
    """A cohort shares one scale, since brightness may be the signal. New data gets the run's."""
    if schema is None or schema.reading is None:
        return ImageReading.of(columns, usual="checked")
    return schema.reading.override(channel=columns.channel, plane=columns.plane)


def _read_files(files: ImageSet, table: CohortTable, source: Source, skip_bad: bool) -> _Samples:
    kind: Kind = "volumes" if isinstance(files, VolumeFiles | ArrayVolumes) else "images"
    reading = files.reading()
    if source.samples is not None and len(files) != len(table.rows):
        files = files.subset(table.rows.index.tolist())
    checked = check_images(files, skip_bad=skip_bad)
    return _Samples(
        kind=kind,
        values=checked.images,
        digests=list(checked.digests.values()),
        schema=Schema(colour=in_colour(checked.images), reading=reading),
        kept_rows=list(checked.digests),
        skipped=checked.skipped,
    )


def _read_rows(
    table: CohortTable, source: Source, is_target: Flags, schema: Schema | None, find_subjects: bool
) -> _Samples:
    features = read_features(table, source, is_target, schema)
    digests = _digests(features.values)
    if find_subjects and not table.subject:
        kept = features.columns if schema else table.columns.features
        features = find_subjects_by_values(table, features, is_target, kept)
    return _Samples(
        kind="table",
        values=features.values,
        digests=digests,
        schema=Schema(features.columns, features.levels, features.orders),
        kept_rows=slice(None),
        features=features.names,
    )


def _digests(values: Matrix) -> list[str]:
    if isinstance(values, np.ndarray):
        rows = (row.tobytes() for row in values)
    else:
        spans = itertools.pairwise(values.indptr.tolist())
        rows = (values.indices[a:b].tobytes() + values.data[a:b].tobytes() for a, b in spans)
    return [hashlib.sha256(row).hexdigest()[:16] for row in rows]
