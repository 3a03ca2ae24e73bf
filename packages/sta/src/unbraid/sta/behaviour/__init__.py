"""Lasting, exclusive behaviours: one affine field at a time moves the followed subject's pose."""
