"""How labelling tools name their files, so that a label is never taken for a sample."""

import re
from collections.abc import Sequence
from pathlib import Path

from unbraid.shared.errors import note, warn

_LABEL_WORDS = (
    r"masks?|labels?|annotations?|d?seg(?:mentations?|s)?|instances?|gt|(?:ground[ _-]?)?truth"
)
# Besides those, what ilastik and ImageJ add.
_FILE_WORDS = (
    rf"simple segmentation|object (?:identities|predictions)|lbl|rois|roiset|{_LABEL_WORDS}"
)
_LABEL_ENDING = re.compile(rf"(?:_cp)?[ _.-](?:{_FILE_WORDS})(?:[_-]?\d+)?$", re.I)
_LABEL_START = re.compile(r"(?:^|(?<=/))(?:mask of|masks?|labels?|seg|gt)[ _-](?=[^/]+$)", re.I)

FALSE_ENDING = re.compile(r"\.false$", re.I)
"""Ends the stem of an image in which false objects are painted."""

BY_PRODUCT = re.compile(
    r"(?:_cp)?_(?:flows|dP(?:_stack)?|cellprob|outlines|cp_output|Probabilities|Uncertainty)$"
)
"""Ends the stems of what Cellpose and ilastik save beside their masks."""

LABEL_FOLDER = re.compile(rf"(.*[^a-z]|.*(?-i:[a-z](?=[A-Z])))?({_LABEL_WORDS})([^a-z].*)?", re.I)
"""Matches the name of a folder such as `masks`, `train_labels` or `SegmentationObject`."""


def unmarked(stem: str) -> str:
    """A stem without the word that marks it as a label: `a` from `a_cp_masks` or `mask_a`."""
    for mark in (FALSE_ENDING, _LABEL_ENDING, _LABEL_START):
        if mark.search(stem):
            return mark.sub("", stem)
    return stem


def without_labels(root: Path, names: Sequence[str]) -> list[str]:
    """Leave out files such as `a_mask.png` beside `a.png`, and masks in a folder beside images."""
    stems = {name: re.sub(r"(\.nii)?\.[^./]*$", "", name) for name in names}
    samples = {name for name, stem in stems.items() if _sample_of(stem) == stem}
    known = samples | {stems[name] for name in samples}
    known |= {re.sub(r"[_.-][^_./-]*$", "", stems[name]) for name in samples}  # a_t1 has a_seg
    known |= {re.sub(r"(^|/)(image|img)[_-]", r"\1", stems[name]) for name in samples}
    known = {stem.casefold() for stem in known}

    kept = []
    folders = set()
    files = []
    for name, stem in stems.items():
        marked = name not in samples and _sample_of(stem).casefold() in known
        if folder := _folder_of_masks(root, name):
            folders.add(folder)
        elif marked or stem in samples or "CLEVR_mask_" in name:  # a.png.tif labels a.png
            files.append(name)
        else:
            kept.append(name)
    if folders:
        warn(f"{root}: {', '.join(sorted(folders)[:3])} is taken for masks, and not for samples.")
    if files:
        # CLEVR and MOVi always keep their masks so.
        usual = all("CLEVR_mask_" in name or name.endswith("_mask.png") for name in files)
        say = note if usual else warn
        say(f"{root}: {len(files)} file(s) such as {files[0]} look like labels, and not samples.")
    return kept


def _sample_of(stem: str) -> str:
    return unmarked(BY_PRODUCT.sub("", stem))


def _folder_of_masks(root: Path, name: str) -> str | None:
    """The file's `masks/` beside `images/`, or its `labelsTr/` beside `imagesTr/`."""
    inside = re.match(rf"(?P<above>.*/)?(?:{_LABEL_WORDS})(?P<part>Tr|Ts)?/", name)
    if inside and (root / (inside["above"] or "") / f"images{inside['part'] or ''}").is_dir():
        return inside[0]
    return None
