"""Figures, the HTML report, and exports."""

from unbraid.shared.report._animations import ANIMATION_SUFFIXES, write_animation, write_frames
from unbraid.shared.report._check import SAMPLES_SHOWN, Checked, Summary, check_outputs, check_page
from unbraid.shared.report._coco import CocoWriter, encode_mask, outlines
from unbraid.shared.report._exports import write_arrays, write_json, write_mask
from unbraid.shared.report._figures import curves, new_figure
from unbraid.shared.report._page import Report, Table
from unbraid.shared.report._pictures import (
    PICTURE_SUFFIXES,
    label_colours,
    paint_labels,
    tinted,
    to_picture,
    write_jpeg,
    write_sheet,
)
from unbraid.shared.report._runs import add_run, add_skipped
from unbraid.shared.report._seeds import mean_scores, score_table, summarise_seeds

__all__ = [
    "ANIMATION_SUFFIXES",
    "PICTURE_SUFFIXES",
    "SAMPLES_SHOWN",
    "Checked",
    "CocoWriter",
    "Report",
    "Summary",
    "Table",
    "add_run",
    "add_skipped",
    "check_outputs",
    "check_page",
    "curves",
    "encode_mask",
    "label_colours",
    "mean_scores",
    "new_figure",
    "outlines",
    "paint_labels",
    "score_table",
    "summarise_seeds",
    "tinted",
    "to_picture",
    "write_animation",
    "write_arrays",
    "write_frames",
    "write_jpeg",
    "write_json",
    "write_mask",
    "write_sheet",
]
