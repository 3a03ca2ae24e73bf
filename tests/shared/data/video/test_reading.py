import tracemalloc
import warnings
from fractions import Fraction

import av
import h5py
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import open_footage, read_video
from unbraid.shared.data.video import VideoSettings
from unbraid.shared.report import write_animation

CAUSES = {
    "no_video_stream": "no video stream",
    "truncated": "truncated",
    "too_few_frames": "too short to show motion",
}


def counter(path, count, rate, options=None):
    """A video whose frame i is the grey 2i, modulo 250."""
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate, options or {"crf": "0"}, width=32, height=16)
        for i in range(count):
            pixels = np.full((16, 32, 3), 2 * i % 250, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def numbers(frames):
    return [round(float(frame.mean()) * 255 / 2) for frame in frames]


@pytest.mark.cases("video")
def test_each_awkward_video(inputs, name, case):
    path = inputs / name
    if "error" in case:
        for read in (lambda: list(read_video(path, fps=10)), lambda: open_footage(path, size=8)):
            with pytest.raises((InputError, InputWarning), match=CAUSES[case["error"]]) as caught:
                read()
            assert path.name in str(caught.value)
            assert caught.type is InputError or case["warning_is_enough"]
        return
    with av.open(inputs / "videos/clean.mp4") as container:
        clean = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    stored = list(read_video(path, fps=None, frame_rate=10))
    times = case.get("times", np.arange(case["frames"]) / 10)
    assert [seconds for seconds, _ in stored] == pytest.approx(times, abs=1e-3)
    width, height = case.get("crop", (64, 48))
    for seconds, frame in stored:
        wanted = clean[round(seconds * 10)][:height, :width]
        assert np.abs(frame.permute(1, 2, 0).numpy() * 255 - wanted).mean() <= case.get(
            "tolerance", 1e-3
        )

    sampled = list(read_video(path, fps=10))
    assert len(sampled) == round(times[-1] * 10) + 1
    for index, (seconds, frame) in enumerate(sampled):
        assert seconds == pytest.approx(index / 10)
        assert torch.equal(frame, [s for s in stored if s.seconds < seconds + 0.05][-1].frame)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_display_matrices_are_read_as_ffmpeg_defines_them(tmp_path, degrees, mirror):
    picture = Image.new("RGB", (32, 16))
    picture.paste("white", (0, 0, 8, 8))
    with av.open(tmp_path / "turned.mp4", "w") as container:
        stream = container.add_stream("h264", 10, width=32, height=16)
        if not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV reads display matrices, but cannot write one")
        stream.set_display_rotation(degrees, hflip=mirror)
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    wanted = np.array(picture.rotate(degrees, expand=True))[:, :: -1 if mirror else 1]
    _, frame = next(read_video(tmp_path / "turned.mp4", fps=10))
    assert np.abs(frame.permute(1, 2, 0).numpy() - wanted / 255).mean() < 0.02


@pytest.mark.parametrize(
    ("name", "count", "rate", "fps", "stride"),
    [
        ("a.mp4", 1600, 30, 10, 3),
        ("short.mp4", 100, 30, 30, 1),
        ("a.mp4", 1600, 15, 7.5, 2),
        ("a.mkv", 1600, Fraction(30000, 1001), 9.99001, 3),
        ("a%d: é.mp4", 100, 4, 4, 1),
    ],
)
def test_the_usual_rate_takes_evenly_spaced_frames(tmp_path, name, count, rate, fps, stride):
    footage = open_footage(counter(tmp_path / name, count, rate), size=8)
    assert footage.fps == pytest.approx(fps)
    assert numbers(footage.videos[0].read(0, 25)) == pytest.approx(
        range(0, 25 * stride, stride), abs=1
    )
    assert footage.videos[0].gaps == pytest.approx(1 / fps, abs=2e-3)


def test_reordered_frames_in_avi_keep_their_times(tmp_path):
    path = counter(tmp_path / "a.avi", 60, 30, {"x264-params": "bframes=3:b-adapt=0"})
    times, frames = zip(*read_video(path, fps=None), strict=True)
    assert times == pytest.approx(np.arange(60) / 30)
    assert numbers(frames) == pytest.approx(range(60), abs=2)


def test_deep_frames_share_one_scale(tmp_path):
    stack = np.full((5, 8, 8), 800, np.uint16)
    stack[2, :2, :2] = 1100
    for i, frame in enumerate(stack):
        Image.fromarray(frame).save(tmp_path / f"{i}.png")
    for data in (tmp_path, stack):
        frames = open_footage(data, size=8).videos[0].read(0, 5)
        assert frames[:, 0, 4, 4].tolist() == pytest.approx([800 / 4095] * 5, abs=0.003)


def test_pictures_of_several_sizes_are_no_video(tmp_path):
    for side in (8, 9):
        Image.new("RGB", (side, 8)).save(tmp_path / f"{side}.png")
    with pytest.raises(InputError, match=r"9\.png is not the size"):
        open_footage(tmp_path, size=8)


def test_repeated_frames_are_told_of_even_from_the_cache(tmp_path):
    counter(tmp_path / "slow.mp4", 10, 5)
    for _ in range(2):
        with pytest.warns(InputWarning, match="lower --fps"):
            open_footage(tmp_path, size=8, settings=VideoSettings(fps=10))


def test_a_cut_off_matroska_file_is_noticed(tmp_path):
    path = counter(tmp_path / "cut.mkv", 400, 10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises((InputWarning, InputError), match="truncated"):
        list(read_video(path, fps=10))


def test_frames_are_decoded_once_and_again_after_a_change(tmp_path, monkeypatch):
    path = counter(tmp_path / "a.mp4", 20, 10)
    first = open_footage(path, size=8, settings=VideoSettings(fps=10))
    with monkeypatch.context() as patch:
        patch.delattr("unbraid.shared.data.video._reading.file_frames")
        assert (
            open_footage(path, size=8, settings=VideoSettings(fps=10)).fingerprint
            == first.fingerprint
        )
    first.videos[0].cached.path.write_bytes(b"cut")
    assert numbers(
        open_footage(path, size=8, settings=VideoSettings(fps=10)).videos[0].read(19, 1)
    ) == [19]
    moved = open_footage(path.rename(tmp_path / "b.mp4"), size=8, settings=VideoSettings(fps=10))
    assert moved.fingerprint == first.fingerprint
    assert (
        open_footage(counter(path, 30, 10), size=8, settings=VideoSettings(fps=10)).videos[0].length
        == 30
    )


def test_frames_stay_on_the_disk(tmp_path):
    path = counter(tmp_path / "long.mp4", 500, 10)
    tracemalloc.start()
    (recording,) = open_footage(path, size=128).videos
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < recording.cached.path.stat().st_size / 10


@pytest.mark.filterwarnings("ignore:.*3 image.s., such as a.jpg, are no frames")
@pytest.mark.filterwarnings("ignore:.*such as day1/take, are read as videos")
def test_a_tree_of_videos_and_folders_of_frames(tmp_path):
    (tmp_path / "day1/take").mkdir(parents=True)
    counter(tmp_path / "day1/a.mp4", 12, 10)
    for name in ("day1/a.jpg", "day1/b.jpg", "poster.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    for i in range(12):
        Image.new("L", (8, 8), 2 * i).save(tmp_path / f"day1/take/{i}.png")
    (tmp_path / "day1/broken.mp4").write_bytes(b"not a video")
    with pytest.raises(InputError, match=r"broken\.mp4.*\n.*--skip-bad"):
        open_footage(tmp_path, size=8)
    with pytest.warns(InputWarning, match="Skipped|such as day1/take"):
        footage = open_footage(
            tmp_path, size=8, settings=VideoSettings(fps=10, frame_rate=30, skip_bad=True)
        )
    assert [r.name for r in footage.videos] == ["day1/a.mp4", "day1/take"]
    assert numbers(footage.videos[1].read(0, 99)) == [0, 3, 6, 9]


def test_stills_that_were_picked_for_labelling_are_no_video(tmp_path):
    for folder in ("videos", "labeled-data/a"):
        (tmp_path / folder).mkdir(parents=True)
    counter(tmp_path / "videos/a.mp4", 12, 10)
    for frame in (3, 17, 20, 58, 111, 140):
        Image.new("L", (8, 8), frame).save(tmp_path / f"labeled-data/a/img{frame:03d}.png")
    with pytest.warns(InputWarning, match="6 image.s., such as img003.png, are no frames"):
        footage = open_footage(tmp_path, size=8)
    assert [video.name for video in footage.videos] == ["videos/a.mp4"]


def test_sequences_read_alike_in_every_form(tmp_path):
    stack = np.random.default_rng(0).integers(256, size=(3, 5, 8, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", sequences=stack)
    np.save(tmp_path / "a.npy", stack)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["videos"] = stack
    tensor = torch.from_numpy(stack).permute(0, 1, 4, 2, 3) / 255
    dataset = torch.utils.data.TensorDataset(tensor, torch.arange(3))
    files = [tmp_path / name for name in ("a.npz", "a.npy", "a.h5")]
    for data in (*files, stack, tensor, list(tensor), dataset, [{"video": s} for s in stack]):
        recordings = open_footage(data, size=8).videos
        assert torch.equal(torch.stack([r.read(0, 5) for r in recordings]), tensor)
    for data in (stack[1], list(stack[1]), list(tensor[1])):
        (alone,) = open_footage(data, size=8).videos
        assert torch.equal(alone.read(0, 5), tensor[1])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.zeros((4, 8, 8, 3), np.uint8)}, "no sequences"),
        ({"sequences": np.zeros((4, 8))}, "must hold sequences"),
        ({"sequences": np.zeros((4, 1, 8, 8, 3))}, "too short"),
        ({"sequences": np.full((2, 3, 8, 8, 3), 9.0)}, "0..1"),
        ({"sequences": np.zeros((2, 3, 8, 8, 3)), "spikes": np.ones((2, 3, 2))}, "per frame pair"),
        ({"sequences": np.zeros((2, 3, 8, 8, 3)), "spikes": np.ones((2, 2, 2)) * 2}, "0 or 1"),
    ],
)
def test_misshapen_arrays_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        open_footage(tmp_path / "a.npz", size=8)


def test_a_video_keeps_the_size_of_its_first_frame(tmp_path):
    frames = [Image.new("RGB", (16, 16), (50,) * 3), Image.new("RGB", (31, 21), (200,) * 3)]
    write_animation(tmp_path / "a.mp4", frames, 5)
    read = [frame for _, frame in read_video(tmp_path / "a.mp4", fps=None)]
    assert [frame.shape for frame in read] == [(3, 16, 16)] * 2
    assert [255 * float(frame.mean()) for frame in read] == pytest.approx([50, 200], abs=2)


def test_animations_keep_their_frames_and_rate(tmp_path):
    frames = [Image.new("RGB", (15, 9), (grey,) * 3) for grey in (0, 100, 200)]
    write_animation(tmp_path / "a.gif", frames, 5)
    with Image.open(tmp_path / "a.gif") as gif:
        shown = [(f.info["duration"], np.mean(f.convert("L"))) for f in ImageSequence.Iterator(gif)]
    assert shown == [(200, 0), (200, 100), (200, 200)]
    write_animation(tmp_path / "a.mp4", frames, 5)
    with warnings.catch_warnings(action="error"):
        times, read = zip(*read_video(tmp_path / "a.mp4", fps=None), strict=True)
    assert times == pytest.approx([0, 0.2, 0.4])
    assert numbers(read) == pytest.approx([0, 50, 100], abs=2)
