"""Learning a user's own behaviours from their labels."""
