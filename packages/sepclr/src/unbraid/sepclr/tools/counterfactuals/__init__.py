"""A patient without what is salient, or with another patient's in its place."""

from unbraid.sepclr.tools.counterfactuals._decoder import decoder_of
from unbraid.sepclr.tools.counterfactuals._verb import Counterfactuals, counterfactual

__all__ = ["Counterfactuals", "counterfactual", "decoder_of"]
