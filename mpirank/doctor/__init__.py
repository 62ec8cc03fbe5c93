"""What mpirank runs on here, whether its ranks work together, and the cure for what is wrong."""
