"""The registry of methods. Commands, estimators, `load`, `tune` and `report` all come from it."""

from mpirank.methods import als, blend, bpr, neighbors, popular, svd

METHODS = {
    method.name: method
    for method in (blend.METHOD, bpr.METHOD, als.METHOD, svd.METHOD, neighbors.METHOD, popular.METHOD)
}
BASELINE = popular.METHOD  # what a report sets every model against
