"""Following the subjects of one video into the cache, and reading their crops back."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.cache import cache_folder, touch, writing_cache
from unbraid.shared.data.video import Video
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.storage import atomic
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._tracks import CROP
from unbraid.sta.following.video._bodies import Tracker
from unbraid.sta.following.video._camera import camera_moves
from unbraid.sta.following.video._crops import Cutout, Sighting, cut_subjects, whole_frame
from unbraid.sta.following.video._ground import Picture, find_ground, working_size

_RECIPE = 4  # raise this when following changes its results


class CachedTracks:
    """What following one video has left in the cache: an index, crops and JPEG pictures.

    Attributes:
        times: The true time of each of T frames.
        scale: The video's pixels in one working pixel.
        length: The usual body's, in working pixels.
        counts: How many subjects each of some frames holds.
        camera_moves: Whether the ground is not still.
        ground: A picture of the ground, which is empty if nothing was followed.
        digest: A hash of the frames.
        notes: What was amiss in the video.
    """

    def __init__(self, index: Path) -> None:
        self._index = index
        with np.load(index) as stored:
            self._sightings: Floats = stored["sightings"]  # (T, animals, fields of a Sighting)
            self._ends: NDArray[np.int64] = stored["ends"]  # of the pictures in their file
            self.times: NDArray[np.float64] = stored["times"]
            self.ground: Picture = stored["ground"]
            self.scale = float(stored["scale"])
            self.length = float(stored["length"])
            self.counts: NDArray[np.int64] = stored["counts"]
            self.camera_moves = bool(stored["camera_moves"])
            self.digest = str(stored["digest"])
            self.notes: list[str] = stored["notes"].tolist()
        self.animals = self._sightings.shape[1]

    def is_whole(self) -> bool:
        """Whether the crops and the pictures are all there."""
        crops = self._index.with_suffix(".crops").stat().st_size
        pictures = self._index.with_suffix(".jpegs").stat().st_size
        return bool(
            crops == len(self.times) * self.animals * CROP**2 and pictures == self._ends[-1]
        )

    def column(self, animal: int, name: str) -> Floats:
        """One field of an animal's `Sighting` in each frame, `(T,)`."""
        return self._sightings[:, animal, Sighting._fields.index(name)]

    def crops(self, animal: int, first: int, count: int) -> NDArray[np.uint8]:
        """`(count, CROP, CROP)`, or fewer at the end."""
        size = self.animals * CROP**2
        path = self._index.with_suffix(".crops")
        crops = np.fromfile(path, np.uint8, count * size, offset=first * size)
        return crops.reshape(-1, self.animals, CROP, CROP)[:, animal]

    def picture(self, animal: int, frame: int) -> Image.Image:
        """The subject as the video shows it."""
        number = frame * self.animals + animal
        start, end = self._ends[number : number + 2].tolist()
        with self._index.with_suffix(".jpegs").open("rb") as file:
            file.seek(start)
            return Image.open(io.BytesIO(file.read(end - start))).convert("RGB")


def follow_into_cache(video: Video, title: str, *, view: str, animals: int) -> Path:
    """Follow a video, unless that has been done, and return the index for `CachedTracks`."""
    folder = cache_folder("tracks")
    recipe = f"{_RECIPE}:{view}:{animals}:{video.name}:{video.key() or _content(video)}"
    index = folder / f"{hashlib.sha256(recipe.encode(errors='backslashreplace')).hexdigest()}.npz"
    touch(*(index.with_suffix(suffix) for suffix in (".npz", ".crops", ".jpegs")))
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        if CachedTracks(index).is_whole():
            return index
    with writing_cache(folder):
        _follow(video, index, view, animals, title)
    return index


def _content(video: Video) -> str:
    digest = hashlib.sha256()
    for frame in video.frames():
        digest.update(f"{frame.seconds}".encode() + frame.pixels().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _follow(video: Video, index: Path, view: str, animals: int, title: str) -> None:
    """Write each frame's crops and pictures as they come. Only the sightings stay in memory."""
    cut: Callable[[Picture], list[Cutout]] = whole_frame
    ground_picture: Picture = np.zeros((0, 0, 3), np.uint8)
    length = 1.0
    counts = [1]
    moving = False
    if view != "none":
        ground = find_ground(track(video.frames(), f"{title}: ground", video.about_length()))
        tracker = Tracker(ground, animals, whole=view == "side")
        moving = camera_moves(ground)
        ground.samples.clear()
        cut = functools.partial(cut_subjects, ground, tracker, view)
        ground_picture = ground.picture
        length = tracker.length
        counts = tracker.counts
    notes: list[str] = []
    sightings = bytearray()
    times = []
    ends = [0]
    digest = hashlib.sha256()
    scale = 1.0
    with (
        atomic(index.with_suffix(".crops"), durable=False) as crops_path,
        atomic(index.with_suffix(".jpegs"), durable=False) as jpegs_path,
        crops_path.open("wb") as crops,
        jpegs_path.open("wb") as jpegs,
    ):
        for frame in track(video.frames(notes.append), title, video.about_length()):
            picture, scale = working_size(frame)
            digest.update(picture[::4, ::4].tobytes())
            times.append(frame.seconds)
            for cutout in cut(picture):
                sightings += np.array(cutout.sighting, float).tobytes()
                crops.write(cutout.crop.tobytes())
                _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(cutout.picture, cv2.COLOR_RGB2BGR))
                ends.append(ends[-1] + jpegs.write(jpeg.data))
        if len(times) < 2:
            raise InputError(f"{video.origin} is too short to show motion. Raise --fps.")
    with atomic(index, durable=False) as scratch:
        np.savez(
            scratch,
            sightings=np.frombuffer(sightings).reshape(len(times), animals, -1),
            times=times,
            ends=ends,
            ground=ground_picture,
            scale=scale,
            length=length,
            counts=counts,
            camera_moves=moving,
            digest=digest.hexdigest()[:24],
            notes=np.array(notes, str),
        )
