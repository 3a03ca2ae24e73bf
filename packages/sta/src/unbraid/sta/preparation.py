"""From a user's footage and flags to what a model is trained on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unbraid.shared.config import unread
from unbraid.shared.data import (
    Decoding,
    KnownMotions,
    evenly_spaced,
    footage_part,
    open_footage,
    open_reels,
)
from unbraid.shared.errors import InputError, caught_warnings, warn
from unbraid.shared.progress import log
from unbraid.shared.report import SAMPLES_SHOWN, Report, Summary
from unbraid.shared.storage import digest_of
from unbraid.shared.training import Plan
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import (
    ClipSource,
    Generated,
    Span,
    Windows,
    generator_kind,
    open_generator,
)
from unbraid.sta.data.frames import shown
from unbraid.sta.data.labels import read_labels
from unbraid.sta.data.splits import split_recordings
from unbraid.sta.data.tables import read_subjects
from unbraid.sta.evaluation import add_following
from unbraid.sta.following import Followed, Survey, holds_keypoints, survey
from unbraid.sta.recipes.behaviour.inference import follow
from unbraid.sta.recipes.behaviour.training import takes

_GENERATED_FPS, _BEHAVIOUR_FPS = 10.0, 30.0


@dataclass(frozen=True)
class Prepared:
    """Clips for the networks, or else tracks for the model of behaviours."""

    config: STAConfig
    metadata: dict[str, Any]
    summary: Summary
    used: ClipSource | None = None
    held_out: ClipSource | None = None
    parts: dict[str, list[Span]] | None = None
    hashes: dict[str, str] | None = None
    followed: Followed | None = None
    unseen: Any = None
    """A part of the data that is meant for validation."""

    def add_samples(self, page: Report) -> None:
        """Show what was followed, or some clips."""
        if self.followed is not None:
            add_following(page, self.followed)
        if self.used is not None:
            aspect = self.metadata["preprocessing"]["aspect"]
            clips = enumerate(frames := self.used.survey(SAMPLES_SHOWN)[0].frames, 1)
            rows = [(f"clip {n}", [shown(f, aspect, 96) for f in clip]) for n, clip in clips]
            page.gallery("Samples", [""] * frames.shape[1], rows)


def prepare(data: Any, plan: Plan[STAConfig]) -> Prepared:
    """Settle the settings, and read the data."""
    with caught_warnings() as notes:
        data, unseen = _parts(data, plan)
        look = functools.cache(lambda: _survey(data, plan.config))
        config = plan.resolve_config(lambda: _suitable_preset(data, plan, look))
        config.check()
        if config.exclusive and generator_kind(data):
            raise InputError("--preset behaviour needs recordings, and these clips are generated.")
        if not config.exclusive and holds_keypoints(data):
            raise InputError(f"{data} holds keypoints, which need --preset behaviour.")
        generator = None if config.exclusive else open_generator(data, config, test=False)
        if generator is not None and plan.preset is not None and "fields" not in plan.settings:
            config = config.replace(fields=len(generator.motions))
        plan.refuse_other_run(config)
        decoding = Decoding.of(plan.begun.record) if plan.begun else None
        if config.exclusive:
            prepared = _tracks(data, unseen, plan, look, decoding)
        elif generator is None:
            prepared = _footage(data, unseen, config, decoding)
        else:
            prepared = _generated(generator, config)
    summary = Summary(prepared.summary.facts, notes)
    metadata: dict[str, Any] = prepared.metadata | {
        **plan.metadata,
        "backbones": {},
        "summary": summary.lines,
    }
    spans = [(r.digest, *place) for r, *place in (prepared.parts or {}).get("train", [])]
    metadata["data"].setdefault("depends", {})["which frames are held out"] = digest_of(spans)
    return replace(prepared, metadata=metadata, summary=summary)


def _parts(data: Any, plan: Plan[STAConfig]) -> tuple[Any, Any]:
    """What to train on, and any part of the data that is meant for validation."""
    if generator_kind(data):
        return data, None
    used = footage_part(data, "train", plan.config.split)
    if used is data or plan.config.split is not None:
        return used, None
    return used, footage_part(data, "eval", quiet=True)


def _survey(data: Any, config: STAConfig) -> Survey:
    reading: dict[str, Any] = {"fps": config.fps, "frame_rate": config.frame_rate}
    return survey(open_reels(data, **reading, usual_fps=_BEHAVIOUR_FPS, limits=config.limits()))


def _suitable_preset(data: Any, plan: Plan[STAConfig], look: Callable[[], Survey]) -> str:
    kind, asked = generator_kind(data), plan.settings
    usual = f"{kind or 'footage'}-cpu"
    own = asked.keys() & unread(plan.config, "linear")
    named = {name for name in own if asked[name] not in ("none", False)}
    if named or holds_keypoints(data):
        return "behaviour"
    # A flag that only the networks have asks for them.
    if kind or asked.keys() & (
        {"follow", "exclusive", "learning_rate"} | unread(plan.config, "behaviour")
    ):
        return usual
    if look().kind == "animal":
        log.info("A small subject travels over a still ground, so this looks for its behaviours.")
        return "behaviour"
    if look().kind == "shape":
        log.info("A rigid shape travels over a still ground, so its place is encoded apart.")
        return "shapes"
    return usual


def _split(recordings: Sequence[Any], unseen: Any, config: STAConfig) -> dict[str, list[Span]]:
    """Data that has a part for validation is trained on whole, unless subjects are held out."""
    if config.subjects is None:
        return split_recordings(recordings, config.hold_out * (unseen is None))
    subjects = read_subjects(config.subjects, (recording.name for recording in recordings))
    return split_recordings(recordings, config.hold_out, subjects)


def _generated(generator: KnownMotions, config: STAConfig) -> Prepared:
    used, held_out = (
        Generated(part, config.clip_steps, config.image_size) if len(part) else None
        for part in generator.split(config.hold_out)
    )
    if used is None:
        raise InputError(f"Nothing of {generator.origin} is left to train on. Lower --hold-out.")
    metadata = {
        "data": {"origin": generator.origin, "fingerprint": generator.fingerprint, "skipped": []},
        "preprocessing": {
            "fps": config.fps or _GENERATED_FPS,
            "aspect": 1.0,
            "timed": False,
            "retime": False,
        },
    }
    summary = f"Clips of {', '.join(generator.motions)} from {generator.origin}."
    return Prepared(config, metadata, Summary([summary], []), used, held_out)


def _footage(data: Any, unseen: Any, config: STAConfig, decoding: Decoding | None) -> Prepared:
    read = functools.partial(
        open_footage,
        size=config.image_size,
        frame_rate=config.frame_rate,
        skip_bad=config.skip_bad,
        limits=config.limits(),
    )
    footage = read(data, fps=config.fps, decoding=decoding)
    parts, recordings = _split(footage.recordings, unseen, config), footage.recordings
    used = Windows(footage, parts["train"], config.clip_steps)
    held_out = Windows(footage, parts["held_out"], used.steps) if parts["held_out"] else None
    if held_out is None and unseen is not None:
        other = read(
            unseen, fps=footage.fps, decoding=Decoding.of({"preprocessing": footage.decoded})
        )
        held_out = Windows(other, [Span(r, 0, r.length) for r in other.recordings], used.steps)
    frames = sum(recording.length for recording in recordings)
    metadata = {
        "data": {
            "origin": footage.origin,
            "videos": len(recordings),
            "frames": frames,
            "fingerprint": footage.fingerprint,
            "skipped": footage.skipped,
        },
        "preprocessing": {
            "fps": footage.fps,
            "aspect": recordings[0].cached.aspect,
            "timed": footage.timed,
            **footage.decoded,
        },
    }
    summary = _summary(footage, recordings, parts, unseen, f"in clips of {used.steps + 1}")
    hashes = {recording.name: recording.digest for recording in recordings}
    return Prepared(config, metadata, summary, used, held_out, parts, hashes)


def _tracks(
    data: Any,
    unseen: Any,
    plan: Plan[STAConfig],
    look: Callable[[], Survey],
    decoding: Decoding | None,
) -> Prepared:
    config = plan.config
    view, fps = "keypoints" if holds_keypoints(data) else config.follow, config.fps
    if view == "auto":
        view = look().view
        view = "above" if view == "none" and config.animals > 1 else view
        log.info(f"This footage suits --follow {view}.")
    if view != "keypoints":
        fps = open_reels(data, fps=fps, frame_rate=config.frame_rate, usual_fps=_BEHAVIOUR_FPS).fps
    view = plan.begun.record["preprocessing"].get("view", view) if plan.begun else view
    points = plan.begun.record["preprocessing"].get("points", ()) if plan.begun else ()
    followed = follow(data, config, view, fps, points, decoding)
    if config.points and view != "keypoints":
        raise InputError(f"--points names keypoints, and {followed.origin} holds none.")
    if view == "side" and config.animals == 1 and not plan.begun and followed.resident:
        warn(
            "The subject stays in one place, so that it cannot be told from the ground, and only "
            "its limbs would be followed. Whole frames are used instead, as with --follow none."
        )
        followed = follow(data, config, view := "none", fps, points, decoding)
    taught = {}
    if config.labels is not None:
        labels = read_labels(config.labels, followed.digests)
        if len(labels.names) < 2:
            raise InputError(f"--labels: {config.labels} needs two or more different labels.")
        held = config.hold_out * ("hold_out" in plan.settings)  # labelled bouts are all wanted
        plan.config = config = config.replace(fields=len(labels.names), hold_out=held)
        taught = {"the labels": digest_of(labels.table[["video", "_code", *labels.times]].to_csv())}
    if view == "keypoints" and not (followed.timed or config.fps):
        warn(
            f"Keypoints have no times, so {followed.fps:g} a second is assumed. Give --frame-rate."
        )
    recordings = takes(followed)
    parts, frames = _split(recordings, unseen, config), sum(take.length for take in recordings)
    facts = {"origin": followed.origin, "videos": len(recordings), "frames": frames}
    steps = {"fps": followed.fps, "timed": followed.timed, "view": view, "points": followed.points}
    steps |= {"aspect": 1.0, "clip_steps": max(round(followed.fps), 2), **followed.decoded}
    metadata: dict[str, Any] = {
        "data": facts | {"fingerprint": followed.fingerprint, "skipped": followed.skipped},
        "preprocessing": steps,
    }
    if taught:
        metadata["behaviours"], metadata["data"]["depends"] = labels.names, taught
    summary = _summary(followed, recordings, parts, unseen, f"in {len(followed.tracks)} track(s)")
    return Prepared(
        config, metadata, summary, None, None, parts, followed.digests, followed, unseen
    )


def _summary(
    read: Any, recordings: Sequence[Any], parts: dict[str, list[Span]], unseen: Any, form: str
) -> Summary:
    seconds = [recording.length / read.fps for recording in recordings]
    names = ", ".join(recordings[i].name for i in evenly_spaced(len(recordings), 4))
    held = sum(span[2] for span in parts["held_out"])
    frames, span = sum(r.length for r in recordings), f"{min(seconds):.1f} to {max(seconds):.1f} s"
    facts = [
        f"{frames} frames at {read.fps:g} a second from {read.origin}, {form}.",
        f"{len(recordings)} recording(s) of {span}, such as {names}.",
        f"Held out: {unseen if unseen is not None and not held else f'{held} frames'}.",
    ]
    if not read.timed:
        facts.append(f"Some have no clock, so {read.fps:g} a second is assumed; see --frame-rate.")
    if isinstance(levels := read.decoded.get("brightness"), tuple):
        facts.append(f"Brightness: {levels[0]:g} is black and {levels[1]:g} white in all.")
    return Summary(facts, [])
