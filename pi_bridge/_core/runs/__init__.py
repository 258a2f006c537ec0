"""One send, from its prompt to its single end."""
