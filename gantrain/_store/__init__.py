"""The run folder: checkpoints, events and exports."""
