"""Video: reading, recordings, sequences in arrays, and the cache of frames."""
