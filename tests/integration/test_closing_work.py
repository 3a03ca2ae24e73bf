"""A run is finished only once the work after its last step is done."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from unbraid.shared import InputError


@pytest.mark.parametrize("name", ["psa", "coda", "sepclr", "sta"])
def test_a_sigterm_at_the_last_step_loses_no_closing_work(name, scenarios, folder, tmp_path):
    scenario = scenarios.RESUMED[name]
    straight, stopped = tmp_path / "straight", tmp_path / "stopped"
    scenarios.train(scenario, folder, straight, steps=2)
    with scenarios.sigterm_after(2, 0):
        scenarios.train(scenario, folder, stopped, steps=2)
    with pytest.raises(InputError, match="training has not finished"):
        scenario[0].load(stopped)

    scenarios.train(scenario, folder, stopped, steps=2)
    assert scenario[0].load(stopped).run.step == 2
    assert {file.name for file in stopped.iterdir()} == {file.name for file in straight.iterdir()}
    for file in straight.glob("*.safetensors"):
        torch.testing.assert_close(
            load_file(stopped / file.name), load_file(file), atol=0, rtol=0, equal_nan=True
        )
    for file in straight.glob("speeds.json"):
        assert (stopped / file.name).read_text() == file.read_text()


@pytest.mark.parametrize("change", ["edited", "of another run", "edited in a copy"])
def test_weights_that_the_user_has_changed_are_not_replaced(change, scenarios, folder, tmp_path):
    scenario, run = scenarios.RESUMED["psa"], tmp_path / "run"
    scenarios.train(scenario, folder, run, steps=1)
    weights = run / "model.safetensors"
    if change == "of another run":
        scenarios.train(scenario, folder, tmp_path / "other", steps=1, seed=1)
        weights.write_bytes((tmp_path / "other/model.safetensors").read_bytes())
    else:
        save_file({name: 2 * tensor for name, tensor in load_file(weights).items()}, weights)
    if change == "edited in a copy":  # which has lost its hidden files
        (run / ".model-hashes").unlink()
    theirs = weights.read_bytes()

    for steps in (1, 2) if change != "of another run" else (2,):
        with pytest.raises(InputError, match="has changed since training wrote it"):
            scenarios.train(scenario, folder, run, steps=steps)
    assert weights.read_bytes() == theirs
    assert scenarios.train(scenario, folder, run, steps=2, overwrite=True).run.step == 2
