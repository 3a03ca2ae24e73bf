"""A user's labels of behaviour, from a table or from BORIS."""

from unbraid.sta.data.labels._labels import Labels, read_labels
from unbraid.sta.data.labels._report import add_labels
from unbraid.sta.data.tables import TIME, Table, check_seconds, read_names
