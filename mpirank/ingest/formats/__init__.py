"""From a file, or a table in memory, to batches of cells."""
