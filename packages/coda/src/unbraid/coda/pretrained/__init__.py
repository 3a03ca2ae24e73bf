"""Weights from elsewhere: pipelines, the miniature, runs, and the authors' checkpoints."""
