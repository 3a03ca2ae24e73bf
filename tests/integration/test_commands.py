import importlib
import subprocess
import sys

import pytest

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
    assert [public for public in module.__all__ if not hasattr(module, public)] == []
