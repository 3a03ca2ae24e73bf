import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu_check.py"


@pytest.mark.parametrize(
    "parts",
    [
        ["ops"],
        pytest.param(["tests", "tiles", "psa", "coda", "sepclr", "sta"], marks=pytest.mark.slow),
    ],
    ids=["some", "the others"],
)
def test_the_check_runs_on_a_cpu(tmp_path, parts):
    out = tmp_path / "check.json"
    flags = ["--small", "--steps=3", "--device=cpu", "--minutes=60", f"--out={out}"]
    subprocess.run([sys.executable, SCRIPT, *parts, *flags], check=False)
    found = json.loads(out.read_text())["parts"]
    assert {name: part["status"] for name, part in found.items()} == dict.fromkeys(
        parts, "passed"
    ), found
    assert all("ms" in part["rows"][0] for name, part in found.items() if name != "tests")


def test_a_part_without_its_library_is_skipped_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    found = runpy.run_path(str(SCRIPT))["run_part"]("coda", None, 1, None)
    assert found == {"status": "skipped", "missing": ["diffusers"]}
