"""Until its importers name its new module."""

from unbraid.shared.data.images.formats._dicom_series import is_multiframe, series_folders

__all__ = ["is_multiframe", "series_folders"]
