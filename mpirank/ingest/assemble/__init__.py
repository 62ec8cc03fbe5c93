"""From rows to a data set that is split among the ranks."""
