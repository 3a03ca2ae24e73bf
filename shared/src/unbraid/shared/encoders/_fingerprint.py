"""Telling whether pretrained weights have changed."""

import hashlib

from torch import nn


def fingerprint(module: nn.Module) -> str:
    """A hash of the parameters of a module that is on the CPU."""
    # Sorted and without names, which differ between versions of the libraries.
    arrays = (parameter.detach().contiguous().numpy() for parameter in module.parameters())
    hashes = (hashlib.sha256(array.data).digest() for array in arrays)
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()
