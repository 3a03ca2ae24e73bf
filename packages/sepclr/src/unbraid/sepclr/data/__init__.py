"""From a user's cohort to batches: sources, columns, splits and preprocessing."""
