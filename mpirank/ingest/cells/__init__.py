"""From cells to ids, values and times."""
