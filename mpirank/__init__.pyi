# For editors and type checkers, which cannot see the classes that are made from the registry.
from mpirank.api.data import Data as Data
from mpirank.api.data import prepare as prepare
from mpirank.api.data import split as split
from mpirank.api.estimators import Estimator
from mpirank.api.estimators import load as load
from mpirank.api.linalg import rsvd as rsvd
from mpirank.api.linalg import tsqr as tsqr
from mpirank.api.studies import evaluate as evaluate
from mpirank.api.studies import report as report
from mpirank.api.studies import tune as tune
from mpirank.errors import InputError as InputError
from mpirank.errors import MpirankError as MpirankError
from mpirank.methods import als, blend, bpr, neighbors, popular, svd

class Blend(blend.BlendSettings, Estimator): ...
class BPR(bpr.BPRSettings, Estimator): ...
class ALS(als.ALSSettings, Estimator): ...
class SVD(svd.SVDSettings, Estimator): ...
class Neighbors(neighbors.NeighborsSettings, Estimator): ...
class Popular(popular.PopularSettings, Estimator): ...
