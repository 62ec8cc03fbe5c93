"""How fast DBPR and the SVD train."""

import statistics
from functools import cache, partial

import numpy as np
import scipy.sparse.linalg
from harness import CORES, REAL, Bench, flags_of, matrix_of, row, seconds, table, times
from peers import CornacBPR, ImplicitBPR
from sklearn.utils.extmath import randomized_svd

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.data.hashing import stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.data.share import Share
from mpirank.ingest.assemble.matrices import pairs_of, read_matrix
from mpirank.jit.vectors import padded_zeros
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr.start import fill_random
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.trainer import BPRTrainer, rates_at
from mpirank.methods.bpr.worker import Worker
from mpirank.methods.svd.pmi import pmi

EPOCHS = 20
ROUNDING = 1e-5
BPR_CASES = [
    ("100k", 10),
    ("100k", 100),
    ("MovieLens-1M", 64),
    ("Gowalla", 64),
    ("4M", 10),
    ("4M", 50),
    ("4M", 256),
    ("20M", 100),
    ("20M, 1M items", 64),
    ("50M", 64),
]
# The real sets are at their default factors.
SVD_REAL = list(zip(REAL, (32, 256, 248, 120), strict=True))
SVD_GENERATED = [("100k", 10), ("4M", 100), ("20M", 100), ("20M, 1M items", 64)]


def _peer_rate(peer, pairs: int) -> float:
    """Millions of triplets a second, with the peer's set-up left out, which ours includes."""
    epochs = max(1, min(EPOCHS, 12_000_000 // pairs))
    return pairs * epochs / 1e6 / peer.advance(epochs)


def bpr_triplets(bench: Bench) -> None:
    table(
        "BPR, millions of triplets a second",
        "data",
        "factors",
        "command",
        "Python",
        "implicit",
        "cornac",
        "lead",
    )
    leads = []
    for name, factors in BPR_CASES:
        path = bench.prepared(name)
        matrix, settings = matrix_of(path), {"factors": factors, "epochs": EPOCHS, "negatives": 1}
        settings |= {"start": "random"}  # as the peers'
        flags = flags_of(settings)
        ours = {
            "command": partial(bench.train, "bpr", path, *flags),
            "python": lambda matrix=matrix, settings=settings: (
                mpirank.BPR(**settings).fit(matrix, ranks=CORES).info()
            ),
        }
        peers = {
            "implicit": ImplicitBPR(matrix, factors, verify_negative_samples=False),  # its fastest
            "cornac": CornacBPR(matrix, factors),
        }
        rates = bench.medians(
            {
                way: lambda fit=fit: (facts := fit())["triplets"] / 1e6 / facts["train_seconds"]
                for way, fit in ours.items()
            }
            | {who: partial(_peer_rate, peer, matrix.nnz) for who, peer in peers.items()},
        )
        leads.append(rates["command"] / max(rates["implicit"], rates["cornac"]))
        row(name, factors, *rates.values(), times(leads[-1]))
    row("geometric mean", *[""] * 5, times(statistics.geometric_mean(leads)))


def _captured(values) -> float:
    return float(np.sum(np.square(values, dtype=float)))


def svd_row(bench: Bench, name: str, k: int) -> list[float]:
    """Prints a row, and gives the leads of the default, and at equal accuracy of the command and of `rsvd`."""
    path, found = bench.prepared(name), []
    facts, matrix = bench.train("svd", path, "--factors", k), matrix_of(path)
    matrix.data = pmi(pairs_of(matrix), matrix.getnnz(0), mpirank.load(bench.model).shift)

    @cache
    def fewest_iterations() -> int:
        runs = ((count, mpirank.rsvd(matrix, k, iterations=count)[1]) for count in range(3, 20))
        return next(
            count for count, values in runs if _captured(values) >= (1 - ROUNDING) * _captured(found[0])
        )

    def by_command(*flags: object) -> float:
        return bench.train("svd", path, "--factors", k, *flags, ranks=None)["train_seconds"]

    contenders = {
        "sklearn": partial(seconds, lambda: found.append(randomized_svd(matrix, k, random_state=0)[1])),
        "arpack": partial(seconds, partial(scipy.sparse.linalg.svds, matrix, k, tol=0.1, rng=0)),
        "command": lambda: by_command("--iterations", fewest_iterations()),
        "rsvd": lambda: seconds(partial(mpirank.rsvd, matrix, k, iterations=fewest_iterations())),
        "default": by_command,
    }
    taken = bench.medians(contenders)
    leads = [min(taken["sklearn"], taken["arpack"]) / taken[way] for way in ("default", "command", "rsvd")]
    spectrum = _captured(facts["singular_values"]) / _captured(found[0])
    row(name, k, *taken.values(), f"{spectrum:.4f}", *map(times, leads))
    return leads


def _svd_table(bench: Bench, cases: list[tuple[str, int]]) -> None:
    """Equal accuracy is the fewest iterations that capture as much of the spectrum as scikit-learn's defaults."""
    ours = ["command", "`rsvd`", "command, default", "default's spectrum / scikit-learn's"]
    ours += ["lead, default", "command", "`rsvd`"]
    table("SVD, seconds", "data", "factors", "`randomized_svd`", "`svds`", *ours)
    leads = zip(*[svd_row(bench, *case) for case in cases], strict=True)
    row("geometric mean", *[""] * 7, *(times(statistics.geometric_mean(way)) for way in leads))


def svd_speed(bench: Bench) -> None:
    _svd_table(bench, SVD_REAL)


def svd_generated(bench: Bench) -> None:
    _svd_table(bench, SVD_GENERATED)


def two_ranks_row(bench: Bench, name: str, command: str) -> None:
    method, *flags = command.split()
    train = partial(bench.train, method, bench.prepared(name), *flags)
    taken = bench.medians(
        {ranks: lambda ranks=ranks: train(ranks=ranks)["train_seconds"] for ranks in (1, 2)}
    )
    row(name, f"`{command}`", *taken.values(), times(taken[1] / taken[2]))


def two_ranks(bench: Bench) -> None:
    table("Two ranks against one, seconds", "data", "method", "1 rank", "2 ranks", "speed-up")
    for name in "4M", "20M":
        for command in "bpr --epochs 8", "bpr --epochs 20 --negatives 1", "svd --factors 100":
            two_ranks_row(bench, name, command)
    for name in "MovieLens-1M", "Gowalla":
        two_ranks_row(bench, name, "svd --factors 1000")


def validation_cost(bench: Bench) -> None:
    table("Default BPR with and without `--valid`, seconds", "data", "without", "with", "cost")
    for name in "MovieLens-1M", "Gowalla":
        train, held_out = bench.split(name)  # for its size only: nothing is scored here
        runs = {flags: partial(bench.train, "bpr", train, *flags) for flags in ((), ("--valid", held_out))}
        plain, watched = bench.medians(
            {flags: lambda run=run: run()["train_seconds"] for flags, run in runs.items()}
        ).values()
        row(name, plain, watched, f"{watched / plain - 1:+.0%}")


def _kernel_seconds(matrix, negatives: int | None, ranks: int) -> float:
    """Each rank's stops of 16 epochs, one rank after another, so that each has a core's caches to itself."""
    data, schedule, spent = read_matrix(alone(), matrix), Schedule(ranks), 0.0
    settings = BPRTrainer.resolve(alone(), data, BPRSettings(epochs=16, negatives=negatives), warm=False)
    item_blocks = ItemBlocks(data.item_totals(alone()), 2 * ranks)
    users, items = (
        padded_zeros(rows, settings.factors) for rows in (len(data.users), 2 * ranks * item_blocks.size)
    )
    for side, vectors in enumerate((users, items)):
        fill_random(vectors, np.arange(len(vectors)), settings, side)
    blocks, held = np.split(items, 2 * ranks), padded_zeros(2 * item_blocks.size, settings.factors)
    for rank, share in enumerate(on_threads(ranks, partial(Share.balanced, offsets=data.pairs.offsets))):
        worker = Worker(
            data.pairs.rows(share.start, share.stop), item_blocks, users[share.span], settings.negatives
        )
        for epoch, stop in np.ndindex(settings.epochs, ranks):
            pair, rates = schedule.blocks(epoch, stop, rank), rates_at(settings, epoch / settings.epochs)
            np.concatenate([blocks[block] for block in pair], out=held)
            spent += seconds(
                partial(worker.train, pair, held, schedule.crosses(epoch), rates, stream(epoch, stop))
            )
    return spent


def kernel_time(bench: Bench) -> None:
    table("DBPR's seconds in its kernels, over all ranks", "data", "negatives", "1 rank", "32 ranks", "ratio")
    for name in "MovieLens-1M", "Gowalla":
        for negatives in None, 1:
            _kernel_seconds(matrix := matrix_of(bench.prepared(name)), 1, 1)  # loads the kernels
            taken = bench.medians(
                {ranks: partial(_kernel_seconds, matrix, negatives, ranks) for ranks in (1, 32)}
            )
            row(name, negatives or "default", *taken.values(), times(taken[32] / taken[1]))
