"""What an iteration of W-ALS costs, and what its defaults reach on any number of ranks."""

import statistics
from functools import partial

from harness import CORES, LARGE, REAL, Bench, flags_of, matrix_of, row, seconds, table, times
from peers import ImplicitALS, IrspackALS

import mpirank

SETTINGS = {"confidence": 10, "regularization": 30}


def iteration_row(bench: Bench, name: str, factors: int) -> tuple[float, float]:
    """Prints a row, and gives the leads of the command and of Python. Nobody's set-up or start is counted."""
    path, settings = bench.prepared(name), SETTINGS | {"factors": factors}
    matrix = matrix_of(path)
    iterations = 1 if matrix.nnz > LARGE else 2

    def by_peer(kind, **more) -> float:
        return kind(matrix, **settings, **more).advance(iterations) / iterations

    def by_command(count: int) -> float:
        return bench.train("als", path, *flags_of(settings), "--iterations", count)["train_seconds"]

    def by_python(count: int) -> float:
        return seconds(partial(mpirank.ALS(iterations=count, **settings).fit, matrix, ranks=CORES))

    def by_us(way) -> float:
        return (way(1 + 4 * iterations) - way(1)) / (4 * iterations)

    mpirank.ALS(iterations=1, **settings).fit(matrix[:100])  # loads the kernels
    taken = bench.medians(
        {
            "implicit": partial(by_peer, ImplicitALS),
            "irspack": partial(by_peer, IrspackALS),
            "irspack, 2 steps": partial(by_peer, IrspackALS, max_cg_steps=2),
            "command": partial(by_us, by_command),
            "python": partial(by_us, by_python),
        }
    )
    leads = tuple(min(taken["implicit"], taken["irspack"]) / taken[way] for way in ("command", "python"))
    row(name, factors, *taken.values(), *map(times, leads))
    return leads


def als_iterations(bench: Bench) -> None:
    columns = ["implicit", "irspack", "irspack, 2 steps", "command", "Python", "lead, command", "Python"]
    table("Seconds of an iteration of W-ALS", "data", "factors", *columns)
    leads = [iteration_row(bench, name, factors) for name in REAL for factors in (64, 256)]
    row(
        "geometric mean",
        *[""] * 6,
        *(times(statistics.geometric_mean(way)) for way in zip(*leads, strict=True)),
    )


def defaults_row(bench: Bench, name: str) -> None:
    train, test = bench.split(name)
    spent = bench.medians({"command": lambda: bench.train("als", train)["train_seconds"]})["command"]
    model = mpirank.load(bench.model)
    scores = [mpirank.ALS().fit(train, ranks=ranks).evaluate(test, k=20)["ndcg@20"] for ranks in (1, 8, 32)]
    row(
        name,
        f"{model.confidence:g}",
        f"{model.regularization:g}",
        spent,
        *(f"{score:.5f}" for score in scores),
    )


def als_defaults(bench: Bench) -> None:
    columns = ["confidence", "regularization", "seconds", "NDCG@20, 1 rank", "8 ranks", "32 ranks"]
    table("Default W-ALS", "data", *columns)
    for name in REAL:
        defaults_row(bench, name)
