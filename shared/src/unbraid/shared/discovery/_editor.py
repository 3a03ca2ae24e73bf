"""Removing objects from a photo, keeping some alone, and bringing some in from another."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import open_images
from unbraid.shared.discovery._finder import to_labels
from unbraid.shared.discovery._segmenter import TrainedSegmenter
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import PICTURE_SUFFIXES, paint_labels, to_picture

Choice = int | tuple[int, int] | str
"""An object, by its slot or by a pixel `(x, y)` of it. As text, `3` or `320,240`."""

# The measures of a sheet of pictures, in pixels.
_LEAST_PANEL = 256
_MOST_PANEL = 768
_CAPTION = 24
_GAP = 6


class Edit(NamedTuple):
    """Pictures of one shape. The last two come from the same noise."""

    photo: Image.Image
    slots: Image.Image
    """The photo with its slots tinted and numbered."""
    reconstruction: Image.Image
    edited: Image.Image

    def side_by_side(self) -> Image.Image:
        """All four, under their names."""
        width, height = self.photo.size
        sheet = Image.new("RGB", (4 * width + 3 * _GAP, height + _CAPTION), "white")
        for place, (name, picture) in enumerate(zip(self._fields, self, strict=True)):
            left = place * (width + _GAP)
            sheet.paste(picture, (left, _CAPTION))
            ImageDraw.Draw(sheet).text((left + 2, 3), name, "black", ImageFont.load_default(16))
        return sheet


def visible_slots(labels: Tensor, count: int) -> Tensor:
    """The slots that win a pixel. An edit draws no others.

    Such a slot is pruned, or is a spare copy of another, and would keep a removed object in view.

    Args:
        labels: `(H, W)`.
        count: K.

    Returns:
        Boolean, `(K,)`.
    """
    return labels.flatten().bincount(minlength=count) > 0


class SlottedPhoto:
    """One photo with its slots, and the slot of each pixel."""

    def __init__(self, model: "Editor", source: object, limits: Limits) -> None:
        from_file = isinstance(source, str | os.PathLike)
        images = open_images(
            source if from_file else [source], limits=limits, reading=model.reading
        )
        if len(images) > 1:
            raise InputError(f"{source} holds {len(images)} images. Give one photo.")
        self.name = str(source) if from_file else "the photo"
        self.pixels = images.pixels(0)
        self.original = images.unstretched(0)
        self.inputs = model.cache.get(images, 0, model.view)
        self.found = model.find(self.inputs)
        self.slots = self.found.slots
        self.labels = to_labels(self.found.masks, self.pixels.shape[1:]).cpu()
        self.visible = visible_slots(self.labels, len(self.slots)) | model.needs_every_slot

    def chosen(self, flag: str, choices: Sequence[Choice]) -> Tensor:
        """`(K,)`: the slots that `choices` name."""
        height, width = self.labels.shape
        picked = torch.zeros(len(self.slots), dtype=torch.bool)
        shown = self.visible.nonzero()[:, 0].tolist()
        for choice in choices:
            match choice_numbers(flag, choice):
                case [slot] if slot in shown:
                    picked[slot] = True
                case [slot]:
                    raise InputError(
                        f"{flag}: there is no slot {slot} in {self.name}. "
                        f"Choose from {', '.join(map(str, shown))}."
                    )
                case [x, y] if 0 <= x < width and 0 <= y < height:
                    picked[int(self.labels[y, x])] = True
                case [x, y]:
                    raise InputError(
                        f"{flag}: the pixel {x},{y} is outside {self.name}, which is {width} wide "
                        f"and {height} high. Give x,y from its top left corner, counting from 0."
                    )
        return picked


def choice_numbers(flag: str, choice: Choice) -> list[int]:
    """A slot alone, or x and y."""
    parts = choice.split(",") if isinstance(choice, str) else choice
    try:
        numbers = [int(part) for part in (parts if isinstance(parts, Sequence) else [parts])]
    except ValueError:
        numbers = []
    if len(numbers) not in {1, 2}:
        raise InputError(f"{flag}: {choice!r} is neither a slot, as 3, nor a pixel, as 320,240.")
    return numbers


def check_changes(
    remove: Sequence[Choice], keep: Sequence[Choice], other: object, bring: Sequence[Choice]
) -> None:
    """Refuse arguments of an edit that cannot go together."""
    if any(isinstance(given, str | int) for given in (remove, keep, bring)):
        raise InputError("Give objects as a list, such as [3] or [(320, 240)].")
    if remove and keep:
        raise InputError("--remove and --keep say the same in two ways. Give one of them.")
    if bool(bring) != (other is not None):
        raise InputError("--bring and --other go together: the objects, and the photo they are in.")


def edit_outputs(
    out: str | os.PathLike[str] | None, overwrite: bool, *photos: object
) -> Outputs | None:
    """Claim any picture that an edit of `photos` is written to."""
    if out is None:
        return None
    return Outputs.file(out, PICTURE_SUFFIXES, sources=photos, overwrite=overwrite)


class Editor(TrainedSegmenter):
    """A model that can also draw a picture from slots."""

    needs_every_slot = False
    """Whether it draws from the slots that win no pixel too."""

    @abstractmethod
    def generate(self, slots: Tensor, keep: Tensor | None = None) -> Tensor:
        """Pictures `(B, 3, H, W)` in 0..1, from the `slots` `(B, K, D)` that `keep` marks."""

    def redraw(self, slots: Tensor, keep: Tensor, shape: Sequence[int]) -> Tensor:
        """`generate`, for a photo of `(H, W)`."""
        return self.generate(slots, keep)

    def edit(
        self,
        image: object,
        out: str | os.PathLike[str] | None = None,
        *,
        remove: Sequence[Choice] = (),
        keep: Sequence[Choice] = (),
        other: object = None,
        bring: Sequence[Choice] = (),
        alone: bool = False,
        max_pixels: int = Limits.max_pixels,
        overwrite: bool = False,
    ) -> Edit:
        """Draw a photo again from its slots, with and without some changes to them.

        Args:
            image: A file, or one image as an array, a tensor or a PIL picture.
            out: Where to write the four pictures side by side, or with `alone` only the edited one.
            remove: A list of objects to leave out.
            keep: A list of the only objects to draw.
            other: Another photo.
            bring: A list of its objects to add. With `remove`, that swaps.
            alone: See `out`.
            max_pixels: Larger image files are refused.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            The photo, its numbered slots, its plain reconstruction and the edit.
        """
        check_changes(remove, keep, other, bring)
        outputs = edit_outputs(out, overwrite, image, other)
        limits = Limits(max_pixels=max_pixels)
        photo = SlottedPhoto(self, image, limits)
        slots = photo.slots
        plain = photo.visible
        changed = (
            photo.chosen("--keep", keep) if keep else plain & ~photo.chosen("--remove", remove)
        )
        if other is not None:
            donor = SlottedPhoto(self, other, limits)
            slots = torch.cat([slots, donor.slots])
            changed = torch.cat([changed, donor.chosen("--bring", bring)])
            plain = torch.cat([plain, torch.zeros_like(plain)])
        both = torch.stack([plain, changed])
        drawn = self.redraw(slots.expand(2, -1, -1), both, photo.labels.shape)

        result = _pictures(photo, drawn)
        if outputs is not None:
            with outputs.writing_file() as path:
                (result.edited if alone else result.side_by_side()).save(path, quality=95)
        return result


def _pictures(photo: SlottedPhoto, drawn: Tensor) -> Edit:
    """Everything at the photo's proportions, and about as large as what was drawn."""
    height, width = photo.labels.shape
    scale = min(max(drawn.shape[-1], _LEAST_PANEL), _MOST_PANEL) / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)

    def fitted(pixels: Tensor) -> Image.Image:
        tiny = 2 * max(pixels.shape[1:]) <= max(size)
        how = Image.Resampling.NEAREST if tiny else Image.Resampling.BICUBIC
        return to_picture(pixels).resize(size, how)

    picture = fitted(photo.pixels)
    labels = functional.interpolate(photo.labels[None, None], size[::-1])[0, 0]
    numbered = paint_labels(labels, picture)
    for slot in labels.unique().tolist():
        places = (labels == slot).nonzero().float()
        y, x = places[(places - places.mean(0)).square().sum(1).argmin()].tolist()
        font = ImageFont.load_default(18)
        ImageDraw.Draw(numbered).text(
            (x, y), str(slot), "white", font, "mm", stroke_width=2, stroke_fill="black"
        )
    return Edit(picture, numbered, *map(fitted, drawn))
