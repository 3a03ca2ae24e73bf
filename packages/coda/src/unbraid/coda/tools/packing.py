"""Sharing a run."""

from unbraid.coda.pretrained.weights import KEPT_PIPELINE
from unbraid.shared.packing import Packer

_USE = "coda retouch {} photo.jpg --remove 320,240 --out edited.png"

pack = Packer("coda", _USE, files=[KEPT_PIPELINE], entries=["registers"]).pack
