"""What a user waits for: whole commands, long recordings, features, `find` and `segment`.

It needs the sample data in `UNBRAID_TEST_DATA`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from measure import choose
from PIL import Image

DATA = Path(os.environ.get("UNBRAID_TEST_DATA", "missing"), "data")
MICE = DATA / "behaviours/mice3d/train"

_PREPARE = """
import sys, time, torch
from unbraid import psa
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.training import pick_precision
cpu, view, (data, out, run) = torch.device("cpu"), Resize(336, 336), sys.argv[1:]
"""
_FEATURES = """
cache = FeatureCache.of("facebook/dinov2-small", cpu, ("queries", "keys", "tokens"))
{}
start = time.perf_counter()
cache.fill(open_images(data), [view])
"""
_LOWER = "cache.match_precision(None, pick_precision('auto', cpu))"
_BACKBONE = """
start = time.perf_counter()
cache, images = FeatureCache.of(psa.PRESETS["photos-paste-cpu"].backbone, cpu), open_images(data)
for index in range(len(images)):
    cache.compute(images.pixels(index), view)
"""
_WARM_BACKBONE = """
cache, images = FeatureCache.of(psa.PRESETS["objects"].backbone, cpu), open_images(data)
cache.compute(images.pixels(0), view)
start = time.perf_counter()
for index in range(len(images)):
    cache.compute(images.pixels(index), view)
"""
_FIND = "find = psa.find; start = time.perf_counter(); find(data, out, device='cpu')"
_SEGMENT = """
model = psa.load(run, device="cpu")
model.export(out + ".jpg", out, judge=0)
start = time.perf_counter()
model.export(data, out, judge=0)
"""
_UNTIL_A_PHOTO = """
import os, runpy, sys
def leave(_, inputs):
    if any(getattr(one, "shape", ())[-3:] == (3, 336, 336) for one in inputs):
        os._exit(0)
def watch(event, arguments):  # the command has imported torch by then, in its own way
    if event == "open" and str(arguments[0]).endswith("config.json"):
        sys.modules["torch.nn.modules.module"].register_module_forward_pre_hook(leave)
sys.addaudithook(watch)
runpy.run_module("unbraid.psa", run_name="__main__")
"""
_TRAIN = "start = time.perf_counter(); psa.train(data, run, preset='{}', steps=2, max_images=12)"


def seconds(code: str, data: Path, work: Path, *, run: str = "run") -> float:
    """From `start` to the end of `code`, in a new process with an empty cache."""
    shutil.rmtree(work / "cache/features", ignore_errors=True)
    shutil.rmtree(work / "out", ignore_errors=True)
    environment = os.environ | {"UNBRAID_CACHE": str(work / "cache")}
    script = f"{_PREPARE}{code}\nprint(time.perf_counter() - start)"
    command = [sys.executable, "-c", script, data, work / "out", work / run]
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.split()[-1])


def show(title: str, times: dict[str, float]) -> None:
    """Each time, and how many times that the first is."""
    print(f"\n{title}")
    for name, own in times.items():
        print(f"  {name:<44}{own:8.2f} s {next(iter(times.values())) / own:6.2f}x", flush=True)


def photos(work: Path, count: int = 200) -> Path:
    """A folder of COCO's photos."""
    (folder := work / f"photos-{count}").mkdir(exist_ok=True)
    for file in sorted(DATA.glob("coco/*2017/*.jpg"))[:count]:
        shutil.copy(file, folder)
    return folder


def features(work: Path) -> None:
    """The cache's entries for 200 photos."""
    folder = photos(work)
    times = {"fp32": seconds(_FEATURES.format(""), folder, work)}
    show("Features", times | {"auto": seconds(_FEATURES.format(_LOWER), folder, work)})


def find(work: Path) -> None:
    """200 photos with all exports. Both sides load the backbone."""
    rows = {"the float32 backbone alone": _BACKBONE, "psa find": _FIND}
    seconds(_FIND, photos(work, 1), work)  # it compiles the kernels
    show("Find", {name: seconds(code, photos(work), work) for name, code in rows.items()})


def large(work: Path) -> None:
    """One photo of 24 megapixels, after a small one has warmed the model up."""
    folder, rows = photos(work, 12), {}
    first = Image.open(min(folder.iterdir())).convert("RGB")
    first.save(work / "out.jpg")
    grain = np.random.default_rng(0).integers(-3, 4, (4000, 6000, 1), np.int16)
    pixels = (np.asarray(first.resize((6000, 4000))) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(photo := work / "large.jpg", quality=90)
    seconds(_TRAIN.format("photos-cpu"), folder, work)
    seconds(_TRAIN.format("photos-paste-cpu"), folder, work, run="outlined")
    rows["a run of photos-cpu"] = seconds(_SEGMENT, photo, work)
    rows["a run with outlines"] = seconds(_SEGMENT, photo, work, run="outlined")
    show("Segmenting 24 megapixels", rows)


def usage(work: Path, *words: object) -> tuple[float, float]:
    """The CPU seconds and the peak MB of Python with these arguments, on one thread."""
    environment = os.environ | {"UNBRAID_CACHE": str(work / "cache"), "OMP_NUM_THREADS": "1"}
    environment = {name: value for name, value in environment.items() if "MALLOC" not in name}
    for folder in ("cache/features", "cache/tracks", "out"):
        shutil.rmtree(work / folder, ignore_errors=True)
    with (work / "printed").open("w") as printed:
        command = [sys.executable, *map(str, words)]
        child = subprocess.Popen(command, env=environment, stdout=printed, stderr=printed)
        _, status, used = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError((work / "printed").read_text())
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def mice_run(work: Path) -> Path:
    """A run of behaviours."""
    if not (run := work / "mice").exists():
        usage(work, "-m", "unbraid.sta", "train", MICE, "--out", run, "--frame-rate", 20)
    return run


def commands(work: Path) -> None:
    """Whole commands in turns, as multiples of `import torch`. Only the C++ kernels are cached."""
    sta, mice = ["-m", "unbraid.sta"], [MICE, "--frame-rate", 20, "--out"]
    cohort = [DATA / "cohorts/bearing/bearing.csv", "--group", "fault", "--background", "Normal_1"]
    find = ["find", photos(work, 1), "--out", work / "out"]
    rows = {
        "import torch": ["-c", "import torch"],
        "sta train": [*sta, "train", *mice, work / "out"],
        "sta annotate": [*sta, "annotate", mice_run(work), *mice, work / "out/table.csv"],
        "sepclr train": ["-m", "unbraid.sepclr", "train", *cohort, "--out", work / "out"],
        "psa find, until its first photo": ["-c", _UNTIL_A_PHOTO, *find],
        "psa find, one photo": ["-m", "unbraid.psa", *find],
    }
    rounds = [[usage(work, *words)[0] for words in rows.values()] for _ in range(3)]
    for name, own in zip(rows, times := np.median(rounds, 0), strict=True):
        print(f"  {name:<44}{own:8.2f} s {own / times[0]:6.2f}x", flush=True)


def hours(work: Path) -> None:
    """The memory of `sta annotate` on more and more files: the mice, a little shifted each time."""
    (folder := work / "hours").mkdir()
    files, written = sorted(MICE.iterdir()), 0
    for count in (10, 30, 60):
        for number in range(written, written := count):
            shutil.copyfile(files[number % len(files)], copy := folder / f"{number}.h5")
            with h5py.File(copy, "r+") as file:
                file["df_with_missing/block0_values"][:] += number
        words = ["annotate", mice_run(work), folder, "--frame-rate", 20]
        cpu, peak = usage(work, "-m", "unbraid.sta", *words, "--out", work / "out/table.csv")
        print(f"  {count} files of ten minutes: {cpu:.0f} s, {peak:.0f} MB", flush=True)


def segment(work: Path) -> None:
    """A trained head on 20 new photos of nuclei with all exports, beside its backbone alone."""
    nuclei = DATA / "objects/nuclei"
    seconds(_TRAIN.format("objects").replace("steps=2", "steps=300"), nuclei / "train", work)
    first = min((nuclei / "train").iterdir())
    Image.open(first).convert("RGB").save(work / "out.jpg")
    rows = {"the backbone alone": _WARM_BACKBONE, "segment": _SEGMENT}
    show("Segment", {name: seconds(code, nuclei / "val", work) for name, code in rows.items()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, hours, segment, features, find, large)}
    with tempfile.TemporaryDirectory() as place:
        for chosen in choose(__doc__, list(parts))[0]:
            parts[chosen](Path(place))
