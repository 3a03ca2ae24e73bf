"""These tests need only torch, Triton and pytest; without a GPU, also NumPy for the interpreter."""

import pytest
import torch


@pytest.fixture(scope="session")
def device():
    """Where the Triton kernels run: on a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
