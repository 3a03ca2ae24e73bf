"""What corrected photos are taken to say, and which part of that is held out."""

import numpy as np
import pytest
import torch

from unbraid import psa
from unbraid.psa.finding import Finder, ObjectNet
from unbraid.psa.recipes.objects._lessons import hold_out, read_lessons
from unbraid.shared import InputError
from unbraid.shared.data import ArrayImages
from unbraid.shared.discovery import label_image


@pytest.fixture(scope="module")
def find():
    return Finder(ObjectNet.pretrained(), psa.PRESETS["objects"], None, "fp32")


def outlined(discs, count, photos=1):
    """Photos whose first `count` discs are outlined, and the masks of all discs of the first."""
    scenes = [discs.scatter(number) for number in range(photos)]
    labels = [
        sum(label * mask for label, (_, mask) in enumerate(objects[:count], 1))
        for _, objects in scenes
    ]
    return ArrayImages([photo for photo, _ in scenes], labels), [mask for _, mask in scenes[0][1]]


def unknown(lesson):
    return label_image(lesson.unknown, (126, 126)) > 0


def test_objects_that_are_not_outlined_are_not_taught_as_background(discs, find):
    images, masks = outlined(discs, 3)
    (lesson,) = read_lessons(images, find, None, None)
    assert not lesson.complete
    assert [unknown(lesson)[mask].mean() for mask in masks] == [0] * 3 + [1] * 6
    assert unknown(lesson).mean() < 0.4  # the ground between them is known


@pytest.mark.parametrize(
    ("count", "complete", "wanted"),
    [
        (8, None, True),
        (4, None, False),
        (3, ["all"], True),
        (3, ["000*"], True),
        (9, ["none"], False),
    ],
)
def test_a_photo_is_complete_if_the_user_says_so_or_outlines_most(
    discs, find, count, complete, wanted
):
    (lesson,) = read_lessons(outlined(discs, count)[0], find, complete, None)
    assert lesson.complete == wanted
    assert not (wanted and lesson.unknown)


def test_an_unknown_name_is_refused(discs, find):
    with pytest.raises(InputError, match=r"no corrected photo is called b\.png"):
        read_lessons(outlined(discs, 3)[0], find, ["b.png"], None)


def test_one_dot_marks_a_whole_false_object(discs, find):
    images, masks = outlined(discs, 3)
    dot = torch.zeros(126, 126, dtype=torch.bool)
    dot[tuple(np.argwhere(masks[8]).mean(0).astype(int))] = True
    truth = images.truth(0)._replace(not_objects=dot)
    images.truth = lambda _: truth
    (lesson,) = read_lessons(images, find, None, None)
    assert unknown(lesson)[masks[8]].mean() < 0.1 < unknown(lesson)[masks[7]].mean()


@pytest.mark.parametrize("photos", [1, 4])
def test_no_held_out_pixel_is_taught(discs, find, photos):
    images, _ = outlined(discs, 9, photos)
    taught, held = hold_out(read_lessons(images, find, None, None), images, 0.25)
    assert sum(len(lesson.objects) for lesson in held) == (2 if photos == 1 else 9)
    assert sum(len(lesson.objects) for lesson in (*taught, *held)) == 9 * photos
    for checked in held:
        for lesson in taught:
            if lesson.index == checked.index:
                assert (unknown(lesson) ^ unknown(checked)).all()
