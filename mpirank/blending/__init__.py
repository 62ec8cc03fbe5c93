"""The blend: other methods' scores and a few counts, in a sum whose weights are fitted on held-out pairs."""
