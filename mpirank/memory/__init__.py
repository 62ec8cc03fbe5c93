"""Keeping a rank within its memory, by spilling what does not fit to disk."""
