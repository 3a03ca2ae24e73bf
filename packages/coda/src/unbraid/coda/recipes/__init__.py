"""The one model that coda can train."""
