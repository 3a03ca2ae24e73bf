import pytest
import torch

from unbraid.shared.discovery import Detection, Detector, instances_of


class Given(Detector):
    """Finds the objects of one label image in every photo."""

    def __init__(self, labels):
        self.objects = instances_of(labels)

    def detect(self, photo):
        return Detection(self.objects, trust=1.0)

    def vectors(self, photo, objects):
        return torch.ones(len(objects), 1)

    def parse(self, photo):
        raise NotImplementedError

    def identity(self):
        return None


@pytest.fixture
def given():
    return Given
