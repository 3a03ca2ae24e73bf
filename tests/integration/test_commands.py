import dataclasses
import importlib
import re
import shlex
import subprocess
import sys
from unittest import mock

import pytest

from unbraid.shared.config import flag

METHODS = ["coda", "psa", "sepclr", "sta"]
PARTS = [
    "cli",
    "config",
    "data",
    "discovery",
    "encoders",
    "metrics",
    "ops",
    "processes",
    "report",
    "training",
]


@pytest.mark.parametrize("method", METHODS)
def test_help_imports_nothing_heavy(method):
    command = [sys.executable, "-X", "importtime", "-m", f"unbraid.{method}", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--max-minutes" in done.stdout
    assert "tyro" in imported
    assert not imported & {"torch", "numpy", "sklearn", "matplotlib", "pandas"}


@pytest.mark.parametrize("name", [*METHODS, "shared", *(f"shared.{part}" for part in PARTS)])
def test_every_public_name_exists(name):
    module = importlib.import_module(f"unbraid.{name}")
    names = getattr(module, "__all__", dir(module))
    assert [public for public in names if not hasattr(module, public)] == []


def test_the_suggested_command_runs_on_the_same_messy_folder(
    photo_folder, tmp_path, capsys, monkeypatch
):
    from unbraid.psa.cli import main

    monkeypatch.chdir(tmp_path)
    (photo_folder / "empty.jpg").touch()
    flags = ["--skip-bad", "--max-pixels", "9000", "--steps=1"]
    assert main(["train", str(photo_folder), "--out", "my run", *flags]) == 0
    words = shlex.split(capsys.readouterr().out.partition("Next: psa ")[2])
    assert words[-3:] == flags[:3]
    assert main(words) == 0


@pytest.mark.parametrize("method", METHODS)
def test_help_puts_a_few_flags_first_and_groups_every_other(method, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")  # on a wider terminal the groups stand side by side
    assert importlib.import_module(f"unbraid.{method}.cli").main(["train", "--help"]) == 0
    boxes = re.split(r"(?m)^[^\w│]*(?:[\w,:]+ ){0,4}options\b.*$", capsys.readouterr().out)[1:]
    flags = [re.findall(r"^(?:│ |  )(--[\w-]+)", box, re.M) for box in boxes]
    assert flags[0][:2] == ["--out", "--preset"]
    assert len(flags[0]) <= 11
    assert max(map(len, flags)) <= 16
    config = next(iter(importlib.import_module(f"unbraid.{method}").PRESETS.values()))
    assert all(flag(field.name) in "".join(boxes) for field in dataclasses.fields(config))


def test_only_the_flags_that_were_typed_are_passed_on(monkeypatch):
    from unbraid.sta.cli import main

    train = mock.Mock(side_effect=SystemExit)
    monkeypatch.setattr("unbraid.sta.train", train)
    main(["train", "data", "--out", "run", "--max-grad-norm", "3", "--no-social"])
    assert train.call_args.kwargs == {"preset": None, "max_grad_norm": 3, "social": False}


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_shared_loads_when_it_is_first_named(part, monkeypatch):
    shared, wanted = map(importlib.import_module, ["unbraid.shared", f"unbraid.shared.{part}"])
    monkeypatch.delattr(shared, part)
    assert getattr(shared, part) is wanted
