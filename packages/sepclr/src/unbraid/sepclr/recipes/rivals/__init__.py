"""The losses that the paper compares its own with: `--objective` and `--independence`."""
