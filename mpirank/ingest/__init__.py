"""From logs to data sets."""
