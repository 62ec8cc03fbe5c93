"""One self-contained page about some models."""
