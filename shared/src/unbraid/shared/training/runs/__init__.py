"""Run folders: planning, claiming, checkpointing and resuming them."""
