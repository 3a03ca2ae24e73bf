"""Judging masks, with labels and without."""
