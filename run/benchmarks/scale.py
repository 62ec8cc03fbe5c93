"""Memory as data and ranks grow together, and the cost model."""

import statistics

import harness
from harness import CORES, MPIRANK, Bench, mpirank, row, table, whole_process

from mpirank.methods.bpr.strata import Schedule

FACTORS = 64
ROW_BYTES = 4 * FACTORS


def _steps(bench: Bench, users: int, items: int, pairs: int, *bpr_flags: object) -> dict[str, list]:
    data, svd = bench.work / "scale.h5", bench.work / "svd.h5"
    return {
        "generate": ["generate", "-o", data, "--users", users, "--items", items, "--interactions", pairs],
        "train bpr": ["train", "bpr", data, "-o", bench.model, "--factors", FACTORS, *bpr_flags],
        "train svd": ["train", "svd", data, "-o", svd, "--factors", FACTORS],
        "recommend": ["recommend", bench.model, "-o", bench.work / "lists.parquet"],
    }


def growing_together(bench: Bench) -> None:
    def peaks(users: int, items: int, pairs: int, ranks: int) -> list[float]:
        steps = list(_steps(bench, users, items, pairs, "--epochs", 2, "--negatives", 4).values())
        mpirank(*steps[0])
        return [max(whole_process([*MPIRANK, *command, "-n", ranks])[1]) for command in steps[1:]]

    peaks(200, 200, 2000, 1)  # compiling would count towards the first peak
    net = [
        [
            full - empty
            for full, empty in zip(
                peaks(100_000 * n, 10_000 * n, 3_000_000 * n, n), peaks(200, 200, 2000, n), strict=True
            )
        ]
        for n in (2, 8)
    ]
    table("Peak MB of a rank, net of an empty run", "step", "2 ranks", "8 ranks, 4 times the data", "growth")
    for step, small, large in zip(("train bpr", "train svd", "recommend"), *net, strict=True):
        row(step, small, large, f"{large / small - 1:+.0%}")


def bpr_bytes(items: int, ranks: int, laps: int) -> float:
    """Every item moves n - 1 times a lap. All but 1 in n move when blocks are paired anew, and at the end."""
    pairings = sum(lap % (2 * ranks) != 1 for lap in range(1, laps))
    return items * ROW_BYTES * (laps * (ranks - 1) + (pairings + 1) * (1 - 1 / ranks))


def svd_bytes(items: int, ranks: int, iterations: int, width: int = 80) -> float:
    """An iteration is 2n - 1 moves; the last product, and the residual's three narrow ones, follow."""
    moves = width * ((2 * ranks - 1) * iterations + ranks) + 16 * (3 * ranks - 1)
    return items * (4 * moves + ROW_BYTES * (1 - 1 / ranks))


def cost_model(bench: Bench) -> None:
    data, epochs = bench.prepared("4M"), 4
    items, bpr = harness.matrix_of(data).shape[1], ["--factors", FACTORS, "--epochs", epochs]
    bpr += ["--start", "random", "--negatives", 16]
    table(
        "MB sent by all ranks, model against measurement",
        "ranks",
        "DBPR model",
        "measured",
        "SVD model",
        "measured",
    )
    for ranks in 2, 4, 8:
        sent = [
            bench.train(*run, ranks=ranks)["bytes_sent"] / 1e6
            for run in (("bpr", data, *bpr), ("svd", data, "--factors", FACTORS, "--iterations", 3))
        ]
        laps = epochs * Schedule(ranks).laps_an_epoch(epochs, harness.SHAPES["4M"][2], items)
        row(ranks, bpr_bytes(items, ranks, laps) / 1e6, sent[0], svd_bytes(items, ranks, 3) / 1e6, sent[1])

    # With few pairs and many items nearly all the time is the ring's, which gives its speed.
    thin = bench.work / "thin.csv"
    mpirank("generate", "-o", thin, "--users", 1000, "--items", 10**6, "--interactions", 200_000, "--skew", 0)
    ring = bench.train("bpr", thin, "--factors", 256, "--epochs", 40, "--negatives", 1, "--start", "random")
    bandwidth = ring["bytes_sent"] / CORES / ring["phase_seconds"]["waiting"]
    print(f"\nThe ring moved {bandwidth / 1e9:.1f} GB/s for each rank.")

    table(
        "Seconds on 2 ranks, predicted from 1 rank and the ring's speed",
        "data",
        "run",
        "1 rank",
        "predicted",
        "measured",
    )
    for name in "4M", "20M, 1M items":
        for method, flags in (
            ("bpr", bpr),
            ("svd", ["--factors", FACTORS, "--iterations", 3]),
        ):
            runs = [
                [bench.train(method, bench.prepared(name), *flags, ranks=n) for n in (1, 2)]
                for _ in range(bench.repeats)
            ]
            one, two = (
                statistics.median(facts["train_seconds"] for facts in column)
                for column in zip(*runs, strict=True)
            )
            facts = runs[0][1]
            row(
                name,
                f"`{method} {' '.join(map(str, flags))}`",
                one,
                one / 2 * facts["imbalance"] + facts["bytes_sent"] / 2 / bandwidth,
                two,
            )


if __name__ == "__main__":
    harness.main([growing_together, cost_model], __doc__)
