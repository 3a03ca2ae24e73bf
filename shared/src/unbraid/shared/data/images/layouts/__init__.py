"""The ways in which images lie on a disk. Each has a file, and a line in `_recognise.LAYOUTS`."""
