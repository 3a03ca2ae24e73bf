"""Hardware that is not here, through mocks."""

import pytest
import torch
from torch import nn

from unbraid.shared import InputError, InputWarning, processes
from unbraid.shared.config import TrainConfig
from unbraid.shared.training import Losses, Run, fit, pick_device


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 6))


def test_a_working_gpu_is_picked(gpu):
    assert pick_device() == torch.device("cuda")


@pytest.mark.parametrize(
    ("name", "answer", "cause"),
    [("is_available", False, "driver"), ("get_device_capability", (6, 1), "capability 6.1")],
)
def test_a_gpu_that_cannot_run_gives_way_to_the_cpu(gpu, monkeypatch, name, answer, cause):
    monkeypatch.setattr(torch.cuda, name, lambda: answer)
    with pytest.warns(InputWarning, match=f"CPU is used.*{cause}"):
        assert pick_device() == torch.device("cpu")
    with pytest.raises(InputError, match=f"--device cuda.*{cause}"):
        pick_device("cuda")
    assert pick_device("cpu") == torch.device("cpu")


class Square(nn.Linear):
    def forward(self, x, step):
        return Losses(super().forward(x).square().mean(), {})


def test_gradients_are_clipped_on_a_device_without_foreach_kernels(tmp_path, monkeypatch):
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(f"torch.nn.utils.clip_grad.{name}", lambda *_: False)
    config, model = TrainConfig(steps=2, device="cpu", max_grad_norm=0.1), Square(2, 1)
    with pytest.raises(RuntimeError, match="foreach"):  # as on mps
        nn.utils.get_total_norm([torch.ones(1)], foreach=True)
    with Run.start(tmp_path, "toy", config, {"data": {"fingerprint": ""}}) as run:
        assert fit(model, lambda _: torch.ones(3, 2), config, run) == 2


def test_on_cuda_batch_norm_is_torchs_own_for_the_length_of_training(monkeypatch):
    monkeypatch.setattr("unbraid.shared.processes._layers.count", lambda: 2)
    model = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3)))
    norm, names, weights = model[1][0], list(model.state_dict()), list(model.parameters())
    with processes.distributed_layers(model, torch.device("cuda")):
        assert type(model[1][0]) is nn.SyncBatchNorm
        assert list(model.state_dict()) == names
        assert all(a is b for a, b in zip(model.parameters(), weights, strict=True))
        model(torch.randn(8, 2) + 5)
        model.eval()
    assert model[1][0] is norm
    assert not norm.training
    assert norm.num_batches_tracked == 1
    assert norm.running_mean.abs().sum() > 0


def test_the_stand_in_refuses_what_a_gpu_would(second_device):
    if second_device is None:
        pytest.skip("this machine has a second device of its own")
    here = torch.ones(2, 2)
    there = here.to(pick_device())
    assert (here.device.type, (2 * there)[0].device.type, there.cpu().device.type) == (
        "cpu",
        "mps",
        "cpu",
    )
    assert there[torch.tensor([0])].sum() + torch.tensor(1.0) == 3
    for mistake in (
        lambda: here + there,
        lambda: torch.cat([here, there]),
        lambda: here[there > 0],
    ):
        with pytest.raises(RuntimeError, match="two devices"):
            mistake()
    for mistake in (there.numpy, there.double, lambda: torch.linalg.eigh(there)):
        with pytest.raises(TypeError):
            mistake()
