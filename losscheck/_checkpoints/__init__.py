"""Checkpoints on disk: `names` recognises them, and `dating` puts them on the steps of a run."""
