"""These tests need only torch, Triton and pytest; without a GPU, also NumPy for the interpreter."""

import pytest
import torch


@pytest.fixture(scope="session")
def device():
    """Where the Triton kernels run: on a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="module", autouse=True)
def _patch_the_language_once():
    """For each launch. Triton's interpreter would do it again for each call within a kernel."""
    try:
        from triton.runtime import interpreter
    except ImportError:
        yield
        return
    patch_language, launch, done = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def once(function):
        if function.__module__ not in done:
            done[function.__module__] = patch_language(function)
        return done[function.__module__]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter, "_patch_lang", once)
        patch.setattr(
            interpreter.GridExecutor, "__call__", lambda *a, **k: done.clear() or launch(*a, **k)
        )
        yield
