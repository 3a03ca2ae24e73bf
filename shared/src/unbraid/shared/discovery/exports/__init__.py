"""The folder that `segment` and `find` write."""
