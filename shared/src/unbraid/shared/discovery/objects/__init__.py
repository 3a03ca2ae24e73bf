"""From the soft masks of slots to the objects of a photo."""
