import dataclasses
import importlib
import re
import shlex
import subprocess
import sys
from unittest import mock

import pytest

from unbraid.shared import InputError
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
    assert "--skip-bad" in done.stdout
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


def help_boxes(method, capsys, *words):
    """The flags in each box of `train --help`, and its whole text on one line."""
    assert importlib.import_module(f"unbraid.{method}.cli").main(["train", *words, "--help"]) == 0
    text = capsys.readouterr().out
    boxes = re.split(r"(?m)^[^\w│]*(?:[\w,:]+ ){0,5}options\b.*$", text)[1:]
    flags = [re.findall(r"^(?:│ |  )(--[\w-]+)", box, re.M) for box in boxes]
    return flags, " ".join(text.replace("│", " ").split())


@pytest.mark.parametrize("method", METHODS)
def test_help_shows_a_few_flags_and_how_to_see_the_rest(method, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")  # on a wider terminal the groups stand side by side
    flags, text = help_boxes(method, capsys)
    assert flags[0][:2] == ["--out", "--preset"]
    assert len(flags[0]) <= 11
    assert sum(map(len, flags)) <= 22
    assert f"{method} train --preset NAME --help" in text
    assert all(name in text for name in importlib.import_module(f"unbraid.{method}").PRESETS)


@pytest.mark.parametrize("method", METHODS)
def test_help_shows_what_a_preset_reads_with_its_defaults(method, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    presets = importlib.import_module(f"unbraid.{method}").PRESETS
    first_name, first = next(iter(presets.items()))
    every_flag, shown = {flag(field.name) for field in dataclasses.fields(first)}, set()
    cases = {config.recipe: (config, ["--preset", name]) for name, config in presets.items()}
    for recipe in first.RECIPES.keys() - cases.keys():
        cases[recipe] = first.replace(recipe=recipe), ["--preset", first_name, "--recipe", recipe]
    for config, words in cases.values():
        flags, text = help_boxes(method, capsys, *words)
        own = every_flag & {name for box in flags for name in box}
        assert own == every_flag - set(map(flag, config.unread_fields()))
        assert max(map(len, flags)) <= 16
        if "--steps" in own:
            assert re.search(r"--steps INT .*?\(default: (\d+)\)", text)[1] == str(config.steps)
        shown |= own
    assert shown == every_flag


@pytest.mark.parametrize("method", ["psa", "sepclr", "sta"])
def test_a_setting_that_the_recipe_does_not_read_is_refused(method, tmp_path):
    package = importlib.import_module(f"unbraid.{method}")
    for name, config in package.PRESETS.items():
        unread = min(config.unread_fields())
        with pytest.raises(InputError, match=f"{flag(unread)} would have no effect on .* {name}"):
            package.train("no data", tmp_path, preset=name, **{unread: getattr(config, unread)})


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
