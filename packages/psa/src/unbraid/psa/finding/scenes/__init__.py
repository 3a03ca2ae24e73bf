"""Generated scenes with known objects. They are all that the net is pretrained on."""

from unbraid.psa.finding.scenes._canvas import SIZE
from unbraid.psa.finding.scenes._kinds import Scene, draw_scene

__all__ = ["SIZE", "Scene", "draw_scene"]
