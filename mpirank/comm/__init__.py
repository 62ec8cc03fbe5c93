"""Ranks and what passes between them. Importing this package does not start MPI."""
