"""Telling whether pretrained weights have changed."""

import hashlib

from torch import Tensor, nn


def fingerprint(module: nn.Module, without: Tensor | None = None) -> str:
    """A hash of the parameters of a module, less one that it is `without`."""
    # Sorted and without names, which differ between versions of the libraries.
    parameters = (parameter for parameter in module.parameters() if parameter is not without)
    arrays = (parameter.detach().cpu().contiguous().numpy() for parameter in parameters)
    hashes = (hashlib.sha256(array.data).digest() for array in arrays)
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()
