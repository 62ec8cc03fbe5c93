"""Interactions, ids and factors, as each rank holds its share of them."""
