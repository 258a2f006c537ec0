"""One trio loop on a background thread, and the ways in and out of it."""
