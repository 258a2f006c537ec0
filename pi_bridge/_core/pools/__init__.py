"""Many tasks on a few workers."""
