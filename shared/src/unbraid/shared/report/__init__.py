"""Figures, the HTML report, and exports."""

from unbraid.shared.report._animations import check_animation_path, write_animation
from unbraid.shared.report._exports import CocoWriter, write_json, write_mask
from unbraid.shared.report._figures import curves, new_figure
from unbraid.shared.report._page import Report, Table
from unbraid.shared.report._pictures import paint_labels, to_picture
from unbraid.shared.report._runs import add_run
from unbraid.shared.report._seeds import summarise_seeds
from unbraid.shared.report._tables import check_table_path, write_table

__all__ = [
    "CocoWriter",
    "Report",
    "Table",
    "add_run",
    "check_animation_path",
    "check_table_path",
    "curves",
    "new_figure",
    "paint_labels",
    "summarise_seeds",
    "to_picture",
    "write_animation",
    "write_json",
    "write_mask",
    "write_table",
]
