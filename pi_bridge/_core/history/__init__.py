"""The conversation, mirrored in Python so that it outlives any worker."""
