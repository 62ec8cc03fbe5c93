"""The Python interface: it parses, calls one operation, and returns. `mpirank` itself exports all of it."""
