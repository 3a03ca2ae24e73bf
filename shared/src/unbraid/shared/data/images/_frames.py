"""Reading a file as one frame."""

from unbraid.shared.data.images._stored_runs import deep_values, read_pixels, scaled

__all__ = ["deep_values", "read_pixels", "scaled"]
