"""Generated data whose answers are known."""
