"""Until its importers name its new module."""

from unbraid.shared.data.images.layouts._given_labels import with_label_folder

__all__ = ["with_label_folder"]
