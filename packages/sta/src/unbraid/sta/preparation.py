"""From a user's footage and flags to what a model is trained on."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unbraid.shared.data import KnownMotions, evenly_spaced, kept_brightness
from unbraid.shared.data.video import Provenance, footage_part, open_footage, open_videos
from unbraid.shared.errors import InputError, caught_warnings, warn
from unbraid.shared.progress import log
from unbraid.shared.report import SAMPLES_SHOWN, Report, Summary
from unbraid.shared.storage import digest_of
from unbraid.shared.training import Plan
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import (
    Clip,
    ClipSource,
    Generated,
    Source,
    Windows,
    generator_kind,
    open_generator,
)
from unbraid.sta.data.frames import shown
from unbraid.sta.data.labels import Labels, add_labels, read_labels
from unbraid.sta.data.reading import BEHAVIOUR_FPS, reading_settings
from unbraid.sta.data.splits import SplitRow, split_recordings, split_rows
from unbraid.sta.data.tables import read_subjects
from unbraid.sta.evaluation import add_following
from unbraid.sta.following import (
    ReadingSettings,
    Survey,
    Tracks,
    View,
    follow_videos,
    holds_keypoints,
    prefers_keypoints,
    read_tracks,
    survey,
)

_GENERATED_FPS = 10.0
_SAMPLE_HEIGHT = 96  # pixels
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Prepared:
    """Clips for the networks, or else tracks for the model of behaviours.

    Attributes:
        config: The settings, with those that the data has settled.
        metadata: What the run's `config.json` says of the data.
        summary: What was read, in words.
        used: The clips that the networks train on.
        held_out: The clips that they are scored on.
        parts: The frames to `train` on and those `held_out`, as clips of videos or of tracks.
        hashes: Each recording's, by its name.
        tracks: What the model of behaviours trains on.
        labels: What it is taught.
        unseen: A part of the data that is meant for validation.
    """

    config: STAConfig
    metadata: dict[str, Any]
    summary: Summary
    used: ClipSource | None = None
    held_out: ClipSource | None = None
    parts: Mapping[str, list[Clip[Any]]] | None = None
    hashes: dict[str, str] | None = None
    tracks: Tracks | None = None
    labels: Labels | None = None
    unseen: object = None

    def add_samples(self, page: Report) -> None:
        """Show what was followed and how it is labelled, or some clips."""
        if self.tracks is not None:
            if self.labels is not None:
                add_labels(page, self.labels, self.tracks)
            add_following(page, self.tracks)
        if self.used is not None:
            aspect = self.metadata["preprocessing"]["aspect"]
            clips = self.used.survey(SAMPLES_SHOWN)[0].frames
            rows = [
                (f"clip {number}", [shown(frame, aspect, _SAMPLE_HEIGHT) for frame in clip])
                for number, clip in enumerate(clips, 1)
            ]
            page.gallery("Samples", [""] * clips.shape[1], rows)


def prepare(data: object, plan: Plan[STAConfig]) -> Prepared:
    """Settle the settings, and read the data."""
    with caught_warnings() as notes:
        data, unseen = _parts(data, plan.config)
        look = functools.cache(lambda: _survey(data, plan.config))
        config = plan.resolve_config(lambda: _suitable_preset(data, plan, look))
        config.check()
        finds_behaviours = config.recipe == "behaviour"
        if finds_behaviours and generator_kind(data):
            raise InputError("--preset behaviour needs recordings, and these clips are generated.")
        if not finds_behaviours and holds_keypoints(data):
            raise InputError(f"{data} holds keypoints, which need --preset behaviour.")
        generator = None if finds_behaviours else open_generator(data, config, test=False)
        if generator is not None and plan.preset is not None and "fields" not in plan.settings:
            config = config.replace(fields=len(generator.motions))
        plan.refuse_other_run(config)
        if finds_behaviours:
            prepared = _tracks(data, unseen, plan, look)
        elif generator is None:
            prepared = _footage(data, unseen, config, _settings(plan))
        else:
            prepared = _generated(generator, config)
    summary = Summary(prepared.summary.facts, notes)
    metadata: dict[str, Any] = prepared.metadata | {
        **plan.metadata,
        "backbones": {},
        "summary": summary.lines,
    }
    rows = split_rows(prepared.parts or {})
    trained = [(row.hash, row.first_frame, row.frames) for row in rows if row.part == "train"]
    metadata["data"].setdefault("depends", {})["which frames are held out"] = digest_of(trained)
    return replace(prepared, metadata=metadata, summary=summary)


def _parts(data: object, config: STAConfig) -> tuple[object, object]:
    """What to train on, and any part of the data that is meant for validation."""
    if generator_kind(data):
        return data, None
    used = footage_part(data, "train", config.split)
    if used is data or config.split is not None:
        return used, None
    return used, footage_part(data, "eval", quiet=True)


def _settings(plan: Plan[STAConfig]) -> ReadingSettings:
    """How the training data is read. A run that is resumed reads it as it did before."""
    settings = reading_settings(plan.config)
    if plan.begun is None:
        return settings
    before = reading_settings(plan.config, plan.begun.record)
    return replace(
        settings,
        view=before.view,
        points=before.points,
        brightness=before.brightness,
        earlier=before.earlier,
        # An earlier run may have had no rate for its keypoints, which today's must.
        training_rate=before.training_rate if before.view == "keypoints" else None,
    )


def _survey(data: object, config: STAConfig) -> Survey:
    settings = replace(reading_settings(config), usual_fps=BEHAVIOUR_FPS)
    return survey(open_videos(data, settings))


def _suitable_preset(data: object, plan: Plan[STAConfig], look: Callable[[], Survey]) -> str:
    generator = generator_kind(data)
    usual = f"{generator or 'footage'}-cpu"
    given = plan.settings.keys()
    # A flag that only one kind of model reads asks for that kind.
    for_behaviours = given & plan.config.replace(recipe="linear").unread_fields() - {"rival"}
    for_networks = given & {"recipe", *plan.config.replace(recipe="behaviour").unread_fields()}
    if plan.settings.get("recipe") == "behaviour" or for_behaviours or holds_keypoints(data):
        return "behaviour"
    if generator or for_networks:
        return usual
    if prefers_keypoints(data, asked=False):
        return "behaviour"
    if look().kind == "animal":
        log.info("A small subject travels over a still ground, so this looks for its behaviours.")
        return "behaviour"
    if look().kind == "shape":
        log.info("A rigid shape travels over a still ground, so its place is encoded apart.")
        return "shapes"
    return usual


def _split(
    sources: Sequence[Source], unseen: object, config: STAConfig
) -> dict[str, list[Clip[Source]]]:
    """Data that has a part for validation is trained on whole, unless subjects are held out."""
    if config.subjects is None:
        return split_recordings(sources, config.hold_out if unseen is None else 0)
    subjects = read_subjects(config.subjects, (Clip.whole(source).video for source in sources))
    return split_recordings(sources, config.hold_out, subjects)


def _generated(generator: KnownMotions, config: STAConfig) -> Prepared:
    used, held_out = (
        Generated(part, config.clip_steps, config.image_size) if len(part) else None
        for part in generator.split(config.hold_out)
    )
    if used is None:
        raise InputError(f"Nothing of {generator.origin} is left to train on. Lower --hold-out.")
    metadata = {
        "data": {"origin": generator.origin, "fingerprint": generator.fingerprint, "skipped": []},
        "preprocessing": {"fps": config.fps or _GENERATED_FPS, "aspect": 1.0, "timed": False},
    }
    summary = f"Clips of {', '.join(generator.motions)} from {generator.origin}."
    return Prepared(config, metadata, Summary([summary], []), used, held_out)


def _footage(
    data: object, unseen: object, config: STAConfig, settings: ReadingSettings
) -> Prepared:
    footage = open_footage(data, size=config.image_size, settings=settings)
    parts = _split(footage.videos, unseen, config)
    used = Windows(footage, parts["train"], config.clip_steps)
    metadata = _metadata(footage, footage.fingerprint, split_rows(parts), settings)
    metadata["preprocessing"]["aspect"] = footage.videos[0].cached.aspect
    held_out = None
    if parts["held_out"]:
        held_out = Windows(footage, parts["held_out"], used.steps)
    elif unseen is not None:
        alike = replace(settings, fps=footage.fps, brightness=kept_brightness(metadata))
        other = open_footage(unseen, size=config.image_size, settings=alike)
        held_out = Windows(other, [Clip.whole(video) for video in other.videos], used.steps)
    facts = _facts(footage, split_rows(parts), unseen, f"in clips of {used.steps + 1}")
    hashes = {video.name: video.digest for video in footage.videos}
    return Prepared(config, metadata, Summary(facts, []), used, held_out, parts, hashes)


def _tracks(
    data: object, unseen: object, plan: Plan[STAConfig], look: Callable[[], Survey]
) -> Prepared:
    config = plan.config
    settings = _settings(plan)
    if plan.begun is None:
        settings = replace(settings, view=_suitable_view(data, config, look))
        if settings.view in {"above", "side"}:
            settings = _suitable_following(data, settings, "animals" in plan.settings)
            config = config.replace(animals=settings.animals)
    tracks = read_tracks(data, settings)
    labels = None
    if config.labels is not None:
        labels = read_labels(config.labels, tracks.clocks)
        labels.check_animals(tracks.tracks)
        # Every labelled bout is wanted, so nothing is held out unless the user asks.
        hold_out = config.hold_out if "hold_out" in plan.settings else 0
        config = config.replace(fields=len(labels.names), hold_out=hold_out)
    plan.config = config
    parts = _split(tracks.tracks, unseen, config)
    if unseen is not None and not parts["held_out"] and not plan.trains:
        # Training reads this part to score on, so `check` must find its faults too.
        read_tracks(unseen, replace(settings, fps=tracks.fps, points=tracks.points), once=True)

    metadata = _metadata(tracks, tracks.fingerprint, split_rows(parts), settings)
    metadata["preprocessing"] |= {
        "view": settings.view,
        "points": tracks.points,
        "aspect": 1.0,
        "clip_steps": max(round(tracks.fps), 2),
    }
    facts = _facts(tracks, split_rows(parts), unseen, f"in {len(tracks.tracks)} track(s)")
    facts += _track_facts(tracks)
    if labels is not None:
        metadata["behaviours"] = labels.names
        metadata["data"]["depends"] = {"the labelled bouts": digest_of(labels.table.to_csv())}
        facts.append(labels.summary())
    return Prepared(
        config,
        metadata,
        Summary(facts, []),
        parts=parts,
        hashes=tracks.digests,
        tracks=tracks,
        labels=labels,
        unseen=unseen,
    )


def _suitable_view(data: object, config: STAConfig, look: Callable[[], Survey]) -> View:
    asked = bool(config.points) or config.up != "auto"
    if holds_keypoints(data):
        return "keypoints"
    if (asked or config.follow == "auto") and prefers_keypoints(data, asked=asked):
        log.info(f"Using the keypoints in {data}; --follow above, side or none takes its videos.")
        return "keypoints"
    if asked:
        raise InputError(f"--points and --up are for keypoints, and {data} holds none.")
    if config.follow != "auto":
        return config.follow
    view = look().view
    if view == "none" and config.animals > 1:
        view = "above"
    log.info(f"This footage suits --follow {view}.")
    return view


def _suitable_following(
    data: object, settings: ReadingSettings, count_given: bool
) -> ReadingSettings:
    """Follow the subjects into the cache, and mend any setting that this shows to be wrong."""
    tracks = follow_videos(open_videos(data, settings), settings)
    if not count_given and settings.animals == 1 and tracks.subjects > 1:
        log.info(f"The footage shows {tracks.subjects} subjects; --animals gives another number.")
        return replace(settings, animals=tracks.subjects)
    if settings.view == "side" and settings.animals == 1 and tracks.resident:
        warn(
            "The subject stays in one place, so that it cannot be told from the ground, and only "
            "its limbs would be followed. Whole frames are used instead, as with --follow none."
        )
        return replace(settings, view="none")
    return settings


def _metadata(
    read: Provenance, fingerprint: str, rows: Sequence[SplitRow], settings: ReadingSettings
) -> dict[str, Any]:
    data = {
        "origin": read.origin,
        "videos": len({row.video for row in rows}),
        "frames": sum(row.frames for row in rows),
        "fingerprint": fingerprint,
        "skipped": read.skipped,
    }
    preprocessing = {"fps": read.fps, "timed": read.timed, **read.preprocessing}
    if settings.earlier is not None:
        preprocessing["earlier_rules"] = settings.earlier.stored()
    return {"data": data, "preprocessing": preprocessing}


def _facts(read: Provenance, rows: Sequence[SplitRow], unseen: object, form: str) -> list[str]:
    lengths: dict[str, int] = {}
    for row in rows:
        lengths[row.video] = lengths.get(row.video, 0) + row.frames
    names = sorted(lengths)
    examples = ", ".join(names[index] for index in evenly_spaced(len(names), _NAMES_SHOWN))
    seconds = [length / read.fps for length in lengths.values()]
    held = sum(row.frames for row in rows if row.part == "held_out")
    facts = [
        f"{sum(lengths.values())} frames at {read.fps:g} a second from {read.origin}, {form}.",
        f"{len(names)} recording(s) of {min(seconds):.1f} to {max(seconds):.1f} s, such as "
        f"{examples}.",
        f"Held out: {unseen}." if unseen is not None and not held else f"Held out: {held} frames.",
    ]
    if not read.timed:
        facts.append(f"Some have no clock, so {read.fps:g} a second is assumed; see --frame-rate.")
    levels = read.preprocessing.get("brightness")
    if isinstance(levels, tuple):
        facts.append(f"Brightness: {levels[0]:g} is black and {levels[1]:g} white in all.")
    return facts


def _track_facts(tracks: Tracks) -> list[str]:
    facts = []
    if tracks.points:
        facts.append(f"{len(tracks.points)} points: {', '.join(tracks.points)}.")
    unseen = sum(int((~track.seen).sum()) for track in tracks.tracks)
    if unseen:
        share = unseen / sum(map(len, tracks.tracks))
        facts.append(f"Not seen: {unseen / tracks.fps:.1f} s, or {share:.1%} of the animals' time.")
    return facts
