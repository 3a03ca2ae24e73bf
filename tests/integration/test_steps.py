"""Steps run in either precision, and none waits for the device or needs what Apple's GPU lacks."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from unbraid.shared.training import _loop

# Reading a value, a shape that depends on values, or a copy from memory that is not pinned.
WAITING = {"_local_scalar_dense", "item", "equal", "is_nonzero", "nonzero", "masked_select"}
WAITING |= {"_unique2", "bincount", "linalg_matrix_exp", "_linalg_check_errors", "lift_fresh"}


class Waits(TorchDispatchMode):
    """On a CPU, the operations that would wait on a GPU."""

    def __init__(self):
        super().__init__()
        self.seen, self.count = set(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        masks = name in {"index", "index_put", "index_put_"} and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        self.seen |= {name} if masks or name in WAITING else set()
        self.count += 1
        doubles = any(getattr(argument, "dtype", None) == torch.float64 for argument in args)
        self.seen |= {f"{name} in float64"} if doubles else set()
        self.seen |= (
            {name} if name.startswith(("linalg_", "_linalg_")) and "norm" not in name else set()
        )
        return function(*args, **(kwargs or {}))


def test_no_step_waits_for_the_device(scenario, scenarios, folder, tmp_path, monkeypatch):
    advance, waits, on_gpu = _loop._Trainer.advance, Waits(), torch.cuda.is_available()

    def watched(trainer, stream):
        loaded = iter([next(stream) for _ in range(trainer.config.accumulate)])
        # The first step proves kernels and makes the optimiser's state; the last ranks restarts.
        if trainer.step != 1:
            return advance(trainer, loaded)
        if not on_gpu:
            with waits:
                return advance(trainer, loaded)
        torch.cuda.set_sync_debug_mode("error")
        try:
            return advance(trainer, loaded)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(_loop._Trainer, "advance", watched)
    changes = {"steps": 3, "max_grad_norm": 1.0, "device": "cuda" if on_gpu else "cpu"}
    assert scenarios.train(scenarios.SCENARIOS[scenario], folder, tmp_path, **changes).run.step == 3
    assert on_gpu or waits.count > 50
    assert not waits.seen


def test_a_step_in_bfloat16_has_nearly_the_loss_of_float32(scenario, scenarios, folder, tmp_path):
    """Both precisions run on any processor, whichever `auto` picks there."""
    losses = []
    for precision in ("fp32", "bf16"):
        changes = {"steps": 1, "precision": precision}
        model = scenarios.train(
            scenarios.SCENARIOS[scenario], folder, tmp_path / precision, **changes
        )
        assert all(tensor.isfinite().all() for tensor in model.run.weights().values())
        losses.append(model.run.history()[-1]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.1, abs=0.02)
