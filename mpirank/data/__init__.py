"""Interactions, ids and factors, as each rank holds its share of them."""

from mpirank.data.dataset import Dataset, Shape
from mpirank.data.ids import Ids
from mpirank.data.model import Model, State
from mpirank.data.pairs import Pairs, offsets_of
from mpirank.data.share import Share, batches

__all__ = ["Dataset", "Ids", "Model", "Pairs", "Shape", "Share", "State", "batches", "offsets_of"]
