"""The report of `find` and `segment`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unbraid.shared.data import read_rows
from unbraid.shared.discovery.exports._collection import Collection
from unbraid.shared.discovery.scoring._stability import Verdict, add_verdicts
from unbraid.shared.progress import log
from unbraid.shared.report import Report, Table, add_skipped

_GROUPS, _PER_GROUP, _DOUBTFUL = 40, 8, 10


def write_report(
    folder: Path, origin: str, verdicts: Sequence[Verdict], skipped: Sequence[str]
) -> None:
    """The masks of some photos, how far to trust them, and the crops of each group of objects."""
    objects, photos = Collection(folder), read_rows(folder / "objects/photos.csv")
    report = Report(
        f"The objects of {origin}", f"{len(objects)} object(s) in {len(photos)} photo(s)."
    )
    problems = add_verdicts(report, verdicts) if verdicts else []
    if not len(objects):
        problems.append("Nothing stands out from the background, so objects/ is empty.")
    for problem in problems:
        log.warning(problem)
    report.warnings += problems

    doubtful = sorted(photos, key=lambda row: float(row["trust"]))[:_DOUBTFUL]
    note = (
        "These have the least trust. Correct them in a labelling tool, from objects/coco.json, and "
        "give the result to `psa train --labelled`. objects/photos.csv lists every photo."
    )
    lines = [list(row.values()) for row in doubtful]
    report.table("Photos to correct first", Table(["photo", "objects", "trust"], lines, note))

    sizes, rows = np.bincount(objects.groups), []
    for group, size in enumerate(sizes[:_GROUPS]):
        members = np.flatnonzero(objects.groups == group)
        typical = members[np.argsort(-objects.vectors[members] @ objects.vectors[members].mean(0))]
        shown = typical[np.linspace(0, size - 1, min(size, _PER_GROUP)).round().astype(int)]
        rows.append((f"group {group}: {size} object(s)", [objects.tile(index) for index in shown]))
    if rows:
        note = (
            f"The {len(rows)} largest of {len(sizes)} groups. Each row runs from the most typical "
            "object to the least. objects/table.csv gives every object's group."
        )
        report.gallery("Groups of like objects", [""] * _PER_GROUP, rows, note)
    add_skipped(report, skipped)
    report.save(folder / "report.html")
