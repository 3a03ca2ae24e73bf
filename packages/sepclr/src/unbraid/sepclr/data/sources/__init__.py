"""Every form of a cohort, brought to one: a table, and the samples if they are not in it."""

from unbraid.sepclr.data.sources._arrays import GIVEN_ARRAYS
from unbraid.sepclr.data.sources._files import files_of
from unbraid.sepclr.data.sources._long import widen
from unbraid.sepclr.data.sources._opening import open_source
from unbraid.sepclr.data.sources._phenotypes import Phenotypes
from unbraid.sepclr.data.sources._source import Source, as_text

__all__ = ["GIVEN_ARRAYS", "Phenotypes", "Source", "as_text", "files_of", "open_source", "widen"]
