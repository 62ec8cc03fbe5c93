"""The Python interface. `mpirank` itself exports all of it."""
