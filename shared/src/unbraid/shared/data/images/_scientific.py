"""Where the video readers still find the TIFF reader."""

from unbraid.shared.data.images.formats._tiff import is_tiff, open_tiff

__all__ = ["is_tiff", "open_tiff"]
