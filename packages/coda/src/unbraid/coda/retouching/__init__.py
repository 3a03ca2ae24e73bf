"""Edits that change one region, and keep the rest of the photo."""

from unbraid.coda.retouching._cues import cues
from unbraid.coda.retouching._drawing import Retouched, carry_out
from unbraid.coda.retouching._folder import retouch_folder
from unbraid.coda.retouching._plan import RetouchPlan, plan_retouch
