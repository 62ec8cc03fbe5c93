"""Distributed linear algebra that the methods share: sparse products, TSQR and the randomized SVD."""
