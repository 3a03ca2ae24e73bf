"""Outlines of objects, as labelling tools save them."""
