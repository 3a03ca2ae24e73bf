"""Time every verb, as a command and from Python, on an input and on one ten times as large.

Times are CPU seconds on one thread, with only the C++ kernels and the miniature in the cache. Those
from Python leave out `import torch`. It needs Linux, and the sample data in `UNBRAID_TEST_DATA`.
Models that take minutes to converge are trained for 20 steps.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import verb_inputs
from measure import choose

from unbraid.coda.pretrained.miniature import miniature
from unbraid.shared.cache import cache_root

SCALES = (1, 10)

# A command, and the call that does the same. OUT is a new path. A path after `>` takes the
# command's OUT, for the verbs that follow.
VERBS = {
    verb_inputs.micrographs: {
        "psa find photos --out OUT > found": "psa.find('photos', OUT)",
        "psa similar found photos/0.png --at 32,32 --out OUT.png": (
            "psa.similar('found', 'photos/0.png', '32,32', out=OUT + '.png')"
        ),
        "psa check photos --labelled taught --out OUT": (
            "psa.check('photos', OUT, labelled='taught')"
        ),
        "psa train photos --labelled taught --out OUT > run": (
            "psa.train('photos', OUT, labelled='taught')"
        ),
        "psa segment run photos --out OUT": "psa.load('run').export('photos', OUT)",
        "psa eval run photos --labels masks --out OUT": (
            "psa.evaluate('run', 'photos', OUT, labels='masks')"
        ),
        "psa pack run --out OUT": "psa.pack('run', OUT)",
    },
    verb_inputs.photos: {"psa find photos --out OUT": "psa.find('photos', OUT)"},
    verb_inputs.scenes: {
        "psa train scenes.npz --seeds 0 1 --steps 20 --out OUT > runs": (
            "psa.train_seeds('scenes.npz', OUT, [0, 1], steps=20)"
        ),
        "psa compare runs --data scenes.npz --out OUT": "psa.compare(['runs'], 'scenes.npz', OUT)",
        "psa sample runs/seed-0 --out OUT.png": "psa.load('runs/seed-0').sample(out=OUT + '.png')",
        "psa edit runs/seed-0 scene.png --remove 0 --out OUT.png": (
            "psa.load('runs/seed-0').edit('scene.png', OUT + '.png', remove=[0])"
        ),
        "coda check scenes.npz --out OUT": "coda.check('scenes.npz', OUT)",
        "coda train scenes.npz --steps 20 --out OUT > run": (
            "coda.train('scenes.npz', OUT, steps=20)"
        ),
        "coda segment run scenes.npz --out OUT": "coda.load('run').export('scenes.npz', OUT)",
        "coda eval run scenes.npz --out OUT": "coda.evaluate('run', 'scenes.npz', OUT)",
        "coda retouch run scene.png --remove 16,16 --out OUT.png": (
            "coda.load('run').retouch('scene.png', OUT + '.png', remove=['16,16'])"
        ),
        "coda edit run scene.png --remove 16,16 --out OUT.png": (
            "coda.load('run').edit('scene.png', OUT + '.png', remove=['16,16'])"
        ),
        "coda pack run --out OUT": "coda.pack('run', OUT)",
    },
    verb_inputs.table: {
        "sepclr check cohort.csv --out OUT": "sepclr.check('cohort.csv', OUT)",
        "sepclr train cohort.csv --out OUT > run": "sepclr.train('cohort.csv', OUT)",
        "sepclr eval run cohort.csv --out OUT": "sepclr.evaluate('run', 'cohort.csv', OUT)",
        "sepclr embed run cohort.csv --out OUT.csv": (
            "sepclr.load('run').embed('cohort.csv', OUT + '.csv')"
        ),
        "sepclr subtypes run cohort.csv --out OUT.csv": (
            "sepclr.subtypes('run', 'cohort.csv', OUT + '.csv')"
        ),
        "sepclr counterfactual run cohort.csv --out OUT": (
            "sepclr.counterfactual('run', 'cohort.csv', OUT)"
        ),
        "sepclr pack run --public-data --out OUT": "sepclr.pack('run', OUT, public_data=True)",
    },
    verb_inputs.tiles: {
        "sepclr train tiles --out OUT > run": "sepclr.train('tiles', OUT)",
        "sepclr heatmaps run tiles --out OUT": "sepclr.heatmaps('run', 'tiles', OUT)",
    },
    verb_inputs.poses: {
        "sta check poses --frame-rate 25 --out OUT": "sta.check('poses', OUT, frame_rate=25)",
        "sta train poses --frame-rate 25 --out OUT": "sta.train('poses', OUT, frame_rate=25)",
        "sta train poses --labels labels.csv --frame-rate 25 --out OUT > run": (
            "sta.train('poses', OUT, labels='labels.csv', frame_rate=25)"
        ),
        "sta annotate run poses --out OUT.csv": "sta.load('run').export('poses', OUT + '.csv')",
        "sta eval run poses --labels labels.csv --split all --out OUT": (
            "sta.evaluate('run', 'poses', OUT, labels='labels.csv', split='all')"
        ),
        "sta compare run poses --groups groups.csv --out OUT": (
            "sta.compare('run', 'poses', 'groups.csv', OUT)"
        ),
        "sta pack run --public-data --out OUT": "sta.pack('run', OUT, public_data=True)",
    },
    verb_inputs.video: {
        "sta train video.mp4 --preset footage-cpu --out OUT > run": (
            "sta.train('video.mp4', OUT, preset='footage-cpu')"
        ),
        "sta annotate run video.mp4 --out OUT.csv": (
            "sta.load('run').export('video.mp4', OUT + '.csv')"
        ),
        "sta overlay run video.mp4 --out OUT.mp4": "sta.overlay('run', 'video.mp4', OUT + '.mp4')",
        "sta traverse run --out OUT.gif": "sta.load('run').traverse(out=OUT + '.gif')",
    },
}

_CALL = """
import time, torch
start = time.process_time()
from unbraid import {method}
OUT = {out!r}
{call}
seconds = time.process_time() - start
# getrusage would also count the memory of the process that started this one.
peak_kb = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(seconds, peak_kb)
"""


class Cost(NamedTuple):
    """What a process took, and what it printed."""

    seconds: float
    printed: str


def cost(folder: Path, *words: str) -> Cost:
    """Run Python with these arguments in `folder`, with a new cache."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as printed:
        for kept in ("kernels", "coda"):
            if (cache_root() / kept).exists():
                shutil.copytree(cache_root() / kept, f"{cache}/unbraid-cache-{os.getuid()}/{kept}")
        environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
        environment |= {"UNBRAID_CACHE": cache, "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=environment, stdout=printed, stderr=printed
        )
        _, status, usage = os.wait4(process.pid, 0)
        printed.seek(0)
        text = printed.read()
    if status:
        raise RuntimeError(f"{' '.join(words)}\n{text}")
    return Cost(usage.ru_utime + usage.ru_stime, text)


def time_verb(folder: Path, command: str, call: str) -> str:
    """The seconds of the command, and the seconds and the peak memory of the call."""
    command, _, kept = command.partition(" > ")
    scratch = Path(tempfile.mkdtemp(dir=folder)).name
    method, *words = command.replace("OUT", kept or f"{scratch}/command").split()
    typed = cost(folder, "-m", f"unbraid.{method}", *words)
    called = cost(folder, "-c", _CALL.format(method=method, out=f"{scratch}/call", call=call))
    in_python, peak_kb = map(float, called.printed.split()[-2:])
    return f"{typed.seconds:7.1f}{in_python:7.1f}{peak_kb / 1024:7.0f}"


def time_all(inputs: list[str]) -> None:
    """Print a row for each verb."""
    miniature()
    print(f"import torch: {cost(Path(), '-c', 'import torch').seconds:.1f} s")
    print("For each size: the command's seconds, those from Python, and Python's peak MB.")
    for fill, verbs in VERBS.items():
        if fill.__name__ not in inputs:
            continue
        print(f"\n{fill.__doc__}")
        with tempfile.TemporaryDirectory() as name:
            folders = [Path(name, str(scale)) for scale in SCALES]
            for folder, scale in zip(folders, SCALES, strict=True):
                folder.mkdir()
                fill(folder, scale)
            for command, call in verbs.items():
                cells = [time_verb(folder, command, call) for folder in folders]
                print(f"  {command.partition(' --out')[0]:<58}{'  |'.join(cells)}", flush=True)


if __name__ == "__main__":
    time_all(choose(__doc__, [fill.__name__ for fill in VERBS])[0])
