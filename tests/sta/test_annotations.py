"""Annotations, and the time that has no answer."""

import dataclasses

import numpy as np

from unbraid import sta
from unbraid.sta.annotations import pair_reasons


def test_unseen_time_is_in_no_bout():
    reason = pair_reasons(np.array(["", "", "", "not found", "", "", ""], object))
    assert reason.tolist() == ["", "", "not found", "not found", "", ""]
    ones = np.ones((6, 1))
    annotation = sta.Annotation("a", np.arange(6.0), ones, ones, 1.0, reason=reason)
    assert [(bout.start, bout.end) for bout in annotation.bouts()] == [(0, 2), (4, 6)]
    assert annotation.states().tolist() == [0, 0, -1, -1, 0, 0]
    assert np.isnan(annotation.probability[2:4]).all()


def test_a_changed_copy_keeps_every_other_attribute():
    ones = np.ones((2, 1))
    travel = dict.fromkeys(("x", "y", "heading", "forward", "turn"), ones[:, 0])
    annotation = sta.AnimalAnnotation(
        "a", np.arange(2.0), ones, ones, 1.0, ["run"], animal=3, path=np.zeros(2, int), **travel
    )
    copy = dataclasses.replace(annotation, video="b")
    assert (copy.video, copy.animal, copy.names, copy.x.tolist()) == ("b", 3, ["run"], [1, 1])
