"""The one loop that validates, checkpoints and stops, whichever method takes the steps."""
