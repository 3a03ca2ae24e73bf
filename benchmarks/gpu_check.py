"""The first minutes on a GPU: `python benchmarks/gpu_check.py [--out gpu_check.json]`.

It runs the kernel tests, sweeps the tile sizes, times the ops, and trains each recipe in each
precision. It downloads nothing, and imports Unbraid from this clone. Each part runs in a process of
its own under a time limit, so that a crash costs one entry. A part whose library is missing is
skipped by name.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1].resolve()
_TRAINING = ("accelerate", "pydantic", "sklearn", "matplotlib", "cv2", "safetensors", "torchvision")
# By name: what it needs beside torch, and its share of the time.
PARTS: dict[str, tuple[tuple[str, ...], int]] = {
    "tests": (("triton", "pytest"), 5),
    "ops": ((), 3),
    "psa": (_TRAINING, 3),
    "coda": ((*_TRAINING, "diffusers", "transformers"), 1),
    "sepclr": ((*_TRAINING, "pandas"), 2),
    "sta": (_TRAINING, 2),
    "tiles": (("triton",), 4),
}


def run_part(name: str, given: argparse.Namespace, seconds: float, work: Path) -> dict[str, Any]:
    """Its `status`, and the rows that it printed before it ended."""
    if missing := [library for library in PARTS[name][0] if not importlib.util.find_spec(library)]:
        return {"status": "skipped", "missing": missing}
    sources = [ROOT / "shared/src", *ROOT.glob("packages/*/src")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sources)),
        "UNBRAID_CACHE": str(work / "cache"),
        "HF_HUB_OFFLINE": "1",
    }
    script = Path(__file__).with_name("gpu_parts.py")
    command = [sys.executable, script, name, given.device, str(given.steps), work]
    began = time.monotonic()
    with (work / "printed").open("w+") as printed:
        try:
            code = subprocess.run(
                [*command, *["small"] * given.small],
                env=environment,
                stdout=printed,
                stderr=subprocess.STDOUT,
                timeout=seconds,
            ).returncode
            status = "failed" if code else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        printed.seek(0)
        lines = printed.read().splitlines()
    rows = [json.loads(line[4:]) for line in lines if line.startswith("row ")]
    status = "failed" if any("error" in row for row in rows) else status
    found = {"status": status, "seconds": round(time.monotonic() - began, 1), "rows": rows}
    return found if status == "passed" else found | {"output": lines[-40:]}


def main() -> int:
    """Write the file after each part, and return 1 if any has failed."""
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--minutes", type=float, default=8.5, help="for all the parts together")
    parser.add_argument("--steps", type=int, default=50, help="of each training")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script itself")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    deadline, names = time.monotonic() + 60 * given.minutes, given.parts or list(PARTS)
    device = torch.cuda.get_device_name(given.device) if "cuda" in given.device else given.device
    parts: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as work:
        for place, name in enumerate(names):
            share = PARTS[name][1] / sum(PARTS[other][1] for other in names[place:])
            parts[name] = run_part(name, given, share * (deadline - time.monotonic()), Path(work))
            print(name, parts[name]["status"], *parts[name].get("missing", ()), flush=True)
            whole = {"device": device, "torch": torch.__version__, "parts": parts}
            given.out.write_text(json.dumps(whole, indent=1) + "\n")
    return int(any(part["status"] == "failed" for part in parts.values()))


if __name__ == "__main__":
    sys.exit(main())
