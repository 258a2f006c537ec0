"""Node processes: starting them, talking to them, replacing them, cleaning up after them."""
