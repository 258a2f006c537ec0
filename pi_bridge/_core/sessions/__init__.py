"""A conversation, and its place on a worker."""
