"""The recipe `head`: what the preset `objects` trained up to format 3. Only stored runs use it.

Such a run has a small convolutional head on a backbone's features. If the head did not learn, the
run gives compact blobs pooled with slots, as `find` did then. Nothing here may change its answers.
"""

from unbraid.psa.recipes.objects.format_3._inference import add_pictures, add_scores, load
from unbraid.psa.recipes.objects.format_3._training import Objective, build_model, fit
from unbraid.psa.recipes.slots import compare

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
