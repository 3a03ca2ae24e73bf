"""`check` says what `train` will read, and a run keeps how it read."""

import importlib

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from unbraid import psa
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import ImageFiles, open_images


def make_data(method, folder, photos):
    random = np.random.default_rng(0)
    if method == "sepclr":
        table = pd.DataFrame(random.normal(size=(40, 3))).add_prefix("f")
        table.assign(group=[0, 1] * 20, remark="x").to_csv(folder / "a.csv", index=False)
        return folder / "a.csv", "Left out, as text, ids or row counters: remark"
    if method == "sta":
        (photos := folder / "frames").mkdir()
        for number in range(20):
            Image.fromarray(random.integers(256, size=(8, 8), dtype="u1")).save(
                photos / f"{number}.png"
            )
    (photos / "raw.cr2").write_text("")
    return photos, "1 .cr2"


@pytest.mark.parametrize("method", ["psa", "coda", "sepclr", "sta"])
def test_check_lists_what_was_left_out_and_trains_nothing(method, tmp_path, photo_folder, capsys):
    data, left_out = make_data(method, tmp_path, photo_folder)
    main = importlib.import_module(f"unbraid.{method}.cli").main
    assert main(["check", str(data), "--out", str(tmp_path / "run"), "--steps", "1"]) == 0
    assert left_out in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "run").glob("[!.]*")] == ["report.html"]
    page = (tmp_path / "run/report.html").read_text()
    assert left_out in page
    assert ("→" if method == "sepclr" else "<img") in page
    if method in ("psa", "sepclr"):
        assert main(["train", str(data), "--out", str(tmp_path / "run"), "--steps", "1"]) == 0
        assert left_out in capsys.readouterr().err
        assert left_out in (tmp_path / "run/report.html").read_text()


@pytest.fixture(scope="module")
def deep_run(tmp_path_factory):
    folder, ramp = tmp_path_factory.mktemp("deep"), np.linspace(0, 1, 256).reshape(16, 16)
    for name, peak in (("bright", 4000), ("dark", 200)):
        (folder / name).mkdir()
        for number in range(3):
            tifffile.imwrite(folder / name / f"{number}.tif", (peak * ramp + number).astype("u2"))
    return folder, psa.train(folder / "bright", folder / "run", steps=1, cache=False)


def test_a_run_keeps_its_rule_for_brightness(deep_run, no_report, tmp_path):
    folder, _ = deep_run
    psa.train(folder / "bright", tmp_path, steps=1, cache=False, brightness="shared")
    own, shared = (psa.load(run).reading for run in (folder / "run", tmp_path))
    assert open_images(folder / "dark", reading=own)[0].max() == 1
    assert open_images(folder / "dark", reading=shared)[0].max() < 0.05


def test_a_file_that_vanishes_midway(deep_run, photo_folder, tmp_path, monkeypatch):
    (_, model), digest = deep_run, ImageFiles.digest

    def check_then_lose(self, index):
        found = digest(self, index)
        if self.names[index] == "4.png":
            self.path(index).unlink()
        return found

    kept = (photo_folder / "4.png").read_bytes()
    monkeypatch.setattr(ImageFiles, "digest", check_then_lose)
    with pytest.warns(InputWarning, match=r"4\.png does not exist"):
        out = model.export(photo_folder, tmp_path / "out", skip_bad=True, judge=0)
    assert (
        len(np.load(out / "slots.npy")) == pd.read_csv(out / "objects.csv")["image_id"].max() == 11
    )
    before = sorted(out.rglob("*"))
    (photo_folder / "4.png").write_bytes(kept)
    with pytest.raises(InputError, match="--skip-bad"):
        model.export(photo_folder, out, judge=0)
    assert sorted(out.rglob("*")) == before


def test_nothing_to_score_is_an_error_and_not_nan(deep_run):
    images = np.zeros((2, 16, 16, 3), np.uint8)
    with pytest.raises(InputError, match="nothing to score"):
        psa.evaluate(deep_run[1], (images, images[..., 0]))
