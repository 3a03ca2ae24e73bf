"""What the reports of motions, of behaviours and of comparisons have in common."""

from collections import Counter
from collections.abc import Sequence

from unbraid.shared.report import Report, Table
from unbraid.sta.annotations import Annotation

PAGE_INCHES = 11.4
"""The width of a figure that spans the page."""


def plain_text(text: str) -> str:
    """A user's text as matplotlib must be given it, to draw it as it is."""
    return text.encode(errors="replace").decode().replace("$", r"\$")


def animal_title(annotation: Annotation) -> str:
    """Its video and its animal."""
    video = annotation.video.encode(errors="replace").decode()
    return f"{video}, {annotation.animal_name or f'animal {annotation.animal}'}"


def add_unseen_time(report: Report, annotations: Sequence[Annotation]) -> None:
    """List the time that has no answer, by animal and reason, if there is any."""
    rows = []
    unseen = 0
    for annotation in annotations:
        for reason, pairs in Counter(annotation.reason[~annotation.seen]).most_common():
            share = pairs / len(annotation.seconds)
            seconds = pairs / annotation.fps
            rows.append([animal_title(annotation), reason, f"{seconds:.1f}", f"{share:.1%}"])
            unseen += pairs
    if not rows:
        return
    total = sum(len(annotation.seconds) for annotation in annotations)
    report.warnings.append(
        f"{unseen / total:.1%} of the time has no answer, for the reasons that are listed below. "
        "Shares and scores are of the rest."
    )
    table = Table(["", "reason", "seconds", "share of its time"], rows)
    report.table("Time without an answer", table, folded=len(rows) > 12)
