"""From whatever the user gives to a checked `Cohort`."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import Cohort, Kind, Schema
from unbraid.sepclr.data.columns import CohortTable, listed
from unbraid.sepclr.data.features import FeatureTable, dense, read_features
from unbraid.sepclr.data.groups import read_groups
from unbraid.sepclr.data.sources import GIVEN_ARRAYS, Source, files_of, join_phenotypes, open_source
from unbraid.sepclr.data.suspects import names_subjects
from unbraid.shared.data import (
    ArrayVolumes,
    Brightness,
    ImageSet,
    VolumeFiles,
    check_images,
    evenly_spaced,
)
from unbraid.shared.errors import Limits, warn

_MOST_INSPECTED = 300  # columns
_COINCIDENCE = 1e-3


def read_cohort(
    data: Any,
    columns: Columns,
    *,
    labelled: bool | None = True,
    schema: Schema | None = None,
    brightness: Brightness | None = None,
    skip_bad: bool = False,
    limits: Limits | None = None,
) -> Cohort:
    """Read and check a cohort.

    Unless it is `labelled`, only its samples and ids are looked at. None reads its groups and
    subjects if it has them. A run passes its `schema`, or on resuming its `brightness`.
    """
    limits = limits or Limits()
    source, columns = _open(data, columns, labelled, schema, limits)
    table = CohortTable(source, columns, bool(labelled))
    if labelled is None:
        table.find_optional()
    groups, is_target = np.full(len(table.rows), ""), np.full(len(table.rows), labelled is None)
    if labelled or (labelled is None and table.group):
        groups, is_target = read_groups(table, schema.left_out if schema else ())

    kind: Kind = "table"
    features, skipped, colour = FeatureTable(None, [], [], {}), [], None
    if (samples := _files(table, source, limits)) is not None:
        kind = "volumes" if isinstance(samples, VolumeFiles | ArrayVolumes) else "images"
        samples.set_brightness(brightness or (schema and schema.brightness) or "fit")
        brightness = samples.brightness()
        checked = check_images(_rows_of(samples, table, source), skip_bad=skip_bad)
        samples, skipped, kept = checked.images, checked.skipped, list(checked.digests)
        table.rows, groups, is_target = table.rows.iloc[kept], groups[kept], is_target[kept]
        digests, colour = list(checked.digests.values()), in_colour(samples)
    else:
        features = read_features(table, source, is_target, schema.levels if schema else None)
        digests = list(_digests(features.values))
        if labelled and not table.subject:
            features = _find_subjects(table, features, is_target, keep=schema is not None)

    if labelled and not table.subject:
        table.find_repeats(is_target, features.columns)
    ids, values = table.ids(), features.values if samples is None else samples
    subjects = table.subjects() if labelled is not False and table.subject else ids
    if labelled:
        subjects = _join_copies(table, subjects, digests, _telling(values))
    if both := sorted(set(subjects[is_target]) & set(subjects[~is_target])):
        warn(f"{source.origin}: {listed(both)} is in both groups. Its rows are kept together.")
    attributes = table.attributes(groups, is_target) if labelled else {}
    kinds = schema.adjusted if schema else {}
    adjusters = {name: table.attribute(name, kinds.get(name)) for name in table.adjusted}
    adjusted = {name: adjuster.categorical for name, adjuster in adjusters.items()}
    return Cohort(
        *(source.origin, kind, values, features.names, ids, digests, skipped),
        *(subjects, bool(table.subject or table.id), groups, is_target),
        attributes,
        table.supervised,
        np.char.lower(table.text(table.split)) == "train" if table.split else None,
        table.rows.index.to_numpy(),
        adjusters,
        Schema(
            features.columns,
            features.levels,
            adjusted,
            table.id,
            colour,
            brightness,
            table.left_out,
        ),
        table.roles(),
        list(dict.fromkeys(table.notes)),
        table.others(features.columns),
    )


def in_colour(images: ImageSet) -> bool:
    """Whether any of nine of them is not grey."""
    some = (images[index] for index in evenly_spaced(len(images), 9))
    return any(len(image) == 3 and (image - image[0]).abs().mean() >= 0.01 for image in some)


def _open(
    data: Any, columns: Columns, labelled: bool | None, schema: Schema | None, limits: Limits
) -> tuple[Source, Columns]:
    usual_id = schema and schema.id
    text = [columns.id or usual_id or "id", columns.subject or "subject", columns.path or "path"]
    source = open_source(data, text, columns, limits)
    if columns.id is None and usual_id in source.table:
        columns = columns.replace(id=usual_id)
    needed = [*columns.adjust, *(() if source.matrix is not None else columns.features)]
    if labelled is not False:
        needed += [columns.group or "group", *filter(None, [columns.subject])]
        needed += [*columns.covariates, *columns.probe, *columns.attributes]
    if columns.phenotypes and not (schema and set(needed) <= set(source.table)):
        source, key = join_phenotypes(source, columns.id, text, columns, limits)
        columns = columns.replace(id=key)
    named = columns.id or {"id", "path"} & {name.lower() for name in source.table}
    if usual_id and not (named or columns.path) and source.origin != GIVEN_ARRAYS:
        warn(
            f"{source.origin} has no column {usual_id}, so its rows are named by their numbers. "
            "Name another with --id."
        )
    return source, columns


def _files(table: CohortTable, source: Source, limits: Limits) -> ImageSet | None:
    if source.samples is not None or table.path is None:
        return source.samples
    names = [name.replace("\\", "/") for name in table.text(table.path)]
    # CheXpert's paths begin with the name of the table's own folder.
    places = (source.root, source.root.resolve().parent)
    found = (place for place in places if any((place / name).exists() for name in names[:20]))
    return files_of(next(found, source.root), names, limits)


def _rows_of(samples: ImageSet, table: CohortTable, source: Source) -> ImageSet:
    """Those that the table still has."""
    whole = source.samples is None or len(samples) == len(table.rows)
    return samples if whole else samples.subset(table.rows.index.tolist())


def _digests(values: Any) -> Iterator[str]:
    if sparse.issparse(values):
        spans = itertools.pairwise(values.indptr.tolist())
        rows = (values.indices[a:b].tobytes() + values.data[a:b].tobytes() for a, b in spans)
    else:
        rows = (row.tobytes() for row in values)
    return (hashlib.sha256(row).hexdigest()[:16] for row in rows)


def _find_subjects(
    table: CohortTable, features: FeatureTable, is_target: NDArray[np.bool_], keep: bool
) -> FeatureTable:
    """Take a column for the subjects' if its values act like them. It is then no feature."""
    if len(features.names) < 2:
        return features
    used = {*table.roles(), *(features.columns if keep else table.columns.features)}
    chosen = evenly_spaced(len(features.names), _MOST_INSPECTED)
    if sparse.issparse(features.values):  # most of its columns are nearly all 0
        filled = np.bincount(features.values.indices, minlength=len(features.names))
        chosen = np.sort(np.argsort(-filled, kind="stable")[:_MOST_INSPECTED]).tolist()
    frame = pd.DataFrame(
        dense(features.values[:, chosen]), columns=[features.names[i] for i in chosen]
    )
    frame = frame.rank(pct=True)
    frame = (frame - frame.groupby(is_target).transform("mean")).fillna(0)
    candidates = table.rows.select_dtypes(exclude="float").columns.difference(list(used), False)
    if len(candidates) > _MOST_INSPECTED:  # a table of counts
        candidates = [name for name in candidates if table.rows[name].dtype.kind not in "iu"]
    for name in candidates:
        if names_subjects(
            table.rows[name], frame.drop(columns=name, errors="ignore").to_numpy(), is_target
        ):
            table.subject = name
            table.warn(
                f"Rows with one {name} are alike and in one group, so it is taken for --subject, "
                "and they stay on one side of every split."
            )
            if name not in features.names:
                return features
            kept = [i for i, feature in enumerate(features.names) if feature != name]
            return features._replace(
                values=np.ascontiguousarray(dense(features.values[:, kept])),
                names=[features.names[i] for i in kept],
                columns=[column for column in features.columns if column != name],
            )
    return features


def _telling(values: Any) -> NDArray[np.bool_] | bool:
    """The rows that say too much for two people to have them by coincidence."""
    if isinstance(values, ImageSet) or sparse.issparse(values):
        return True
    frame = pd.DataFrame(values[:, :_MOST_INSPECTED]).fillna(np.inf)
    if not frame.duplicated().any():
        return True
    chances = np.zeros(len(frame))
    distinct = frame.drop_duplicates()
    for name, column in frame.items():
        chances += np.log(column.map(distinct[name].value_counts(normalize=True)).to_numpy())
    # Columns go together in real tables, which makes a match far likelier than this product.
    return np.asarray(chances / 2 + np.log(len(frame)) < np.log(_COINCIDENCE))


def _join_copies(
    table: CohortTable, subjects: NDArray[np.str_], digests: list[str], telling: Any
) -> NDArray[np.str_]:
    """Subjects that share a sample become one, so that no copy of a training sample is scored."""
    if len(set(digests)) == len(digests):
        return subjects
    from scipy.sparse.csgraph import connected_components

    names, subject = np.unique(subjects, return_inverse=True)
    sample = np.unique(digests, return_inverse=True)[1]
    sample = len(names) + np.where(telling, sample, len(sample) + np.arange(len(sample)))
    links = sparse.coo_array((np.ones(len(sample)), (subject, sample)), (sample.max() + 1,) * 2)
    family = connected_components(links, directed=False)[1][: len(names)]
    _, first, index = np.unique(family, return_index=True, return_inverse=True)
    joined: NDArray[np.str_] = names[first][index][subject]
    if len(copies := np.flatnonzero(joined != subjects)):
        rows = int(copies[0]), int(np.argmax(subjects == joined[copies[0]]))
        table.warn(
            f"{len(names) - len(first)} subject(s) repeat another's data, such as "
            f"{' and '.join(map(table.row_name, sorted(rows)))}. Each such pair counts as one."
        )
    return joined
