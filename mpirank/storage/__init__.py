"""Files: data sets, models and checkpoints in HDF5, and tables of results."""
