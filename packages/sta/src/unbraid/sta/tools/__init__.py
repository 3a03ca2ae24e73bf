"""The verbs beside training and scoring."""
