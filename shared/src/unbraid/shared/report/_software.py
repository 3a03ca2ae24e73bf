"""Naming the software that made a report, for its paragraph of methods."""

import functools
import platform
from importlib.metadata import version

_LIBRARIES = {
    "PyTorch": "torch",
    "NumPy": "numpy",
    "SciPy": "scipy",
    "scikit-learn": "scikit-learn",
}


@functools.cache
def software_sentence() -> str:
    """The versions of Unbraid, of Python and of the libraries that compute the results."""
    libraries = ", ".join(f"{name} {version(package)}" for name, package in _LIBRARIES.items())
    return (
        f"The analysis used Unbraid {version('unbraid-shared')} on Python "
        f"{platform.python_version()}, with {libraries}."
    )
