"""Following subjects in video from a fixed camera."""
