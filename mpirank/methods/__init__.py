"""The registry of methods. Commands, estimators, `load`, `tune` and `report` all come from it."""

from mpirank.methods import als, blend, bpr, ease, neighbors, popular, svd

METHODS = {one.METHOD.name: one.METHOD for one in (blend, bpr, als, svd, neighbors, ease, popular)}
BASELINE = popular.METHOD  # what a report sets every model against
