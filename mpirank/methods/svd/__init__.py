"""PMI-SVD: a truncated SVD of the pointwise mutual information of users and items."""

from dataclasses import dataclass

from mpirank.methods.base import Curve, Method, Range
from mpirank.settings import MAX_FACTORS, Settings, seed_setting, setting


@dataclass(kw_only=True, eq=False)
class SVDSettings(Settings):
    """Randomized SVD of the PMI matrix, or PureSVD."""

    method = "svd"

    factors: int | None = setting(None, int, "Length of the vectors.", 1, MAX_FACTORS)
    weighting: str = setting("pmi", ("pmi", "none"), "What the matrix holds; none is PureSVD.")
    shift: float | None = setting(None, float, "Its logarithm is subtracted from every PMI.", 1e-9, 1e9)
    use_values: bool = setting(False, bool, "Count a pair by its summed value, not once.")
    oversample: int | None = setting(None, int, "Extra columns carried along.", 0, MAX_FACTORS)
    iterations: int | None = setting(
        None, int, "Power iterations; by default, until the last singular value settles.", 0, 1000
    )
    seed: int = seed_setting()


METHOD = Method(
    settings=SVDSettings,
    estimator="SVD",
    trainer_path=f"{__name__}.trainer:SVDTrainer",
    columns=lambda svd: ["values"] * svd.use_values,
    step="iteration",
    search={"shift": Range(-12, 10, 2), "factors": Range(-6, 6, 3, most=MAX_FACTORS)},
    cost=lambda svd, shape: shape.pairs * svd.factors * (16 + svd.factors / 16),  # sparse products, then QR
    curves={
        "last singular value": Curve(
            "Last singular value", "The iterations end when it settles.", "iteration"
        ),
        "singular_values": Curve("Singular values", "A flat tail adds little.", "factor"),
    },
    attributes=("singular_values",),
)
