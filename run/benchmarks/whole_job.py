"""From a log to a CSV of lists, as whole processes: our default settings against pandas and implicit's tuned ALS.

    python run/benchmarks/whole_job.py DATA WORK

The log is the training part of race.py's split, and each side's file is scored on its test users. implicit has the
settings of race.py's search, which is run if WORK lacks it, and the fewest iterations that come near its best.
"""

import json
import logging
import sys
from functools import partial
from pathlib import Path

import harness
import pyarrow as pa
import pyarrow.csv
from harness import SHOP, SHOP_COLUMNS, SHOP_CUT, Bench, flags_of, row, seconds, table, times
from race import Race
from race_results import K

import mpirank

METHODS = ["blend", "bpr"]
PEER = "implicit ALS"


def logs_of(bench: Bench, name: str, race: Race) -> list[Path]:
    """The shop's own daily files; for the others, a CSV of users and items."""
    if name == SHOP:
        return [path for path in bench.shop_logs() if path.stem < SHOP_CUT]
    data, path = race.final.training, bench.work / f"{name}-train.csv"
    pairs = {
        "user": data.users.local.take(data.pairs.users()),
        "item": data.items.local.take(data.pairs.items),
    }
    pyarrow.csv.write_csv(pa.table(pairs), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return [path]


def job(bench: Bench, name: str) -> None:
    race, columns = Race(bench, name), SHOP_COLUMNS if name == SHOP else {}
    logs, outputs = logs_of(bench, name, race), {who: bench.work / f"{who}.csv" for who in [*METHODS, PEER]}
    settings = {"user": "user", "item": "item", "k": K} | columns | race.settings(PEER)
    settings["steps"] = race.results.searches[PEER]["near"]

    def ours(method: str) -> None:
        harness.mpirank("train", method, *logs, "-o", bench.model, *flags_of(columns))
        harness.mpirank("recommend", bench.model, "-k", K, "-o", outputs[method])

    script = [
        sys.executable,
        Path(__file__).with_name("pandas_job.py"),
        json.dumps(settings),
        outputs[PEER],
        *logs,
    ]
    work = {method: partial(ours, method) for method in METHODS} | {PEER: partial(harness.call, *script)}
    taken = bench.medians({who: partial(seconds, one) for who, one in work.items()})
    for who, path in outputs.items():
        score = mpirank.evaluate(path, race.final.test, K, history=race.final.training)[f"ndcg@{K}"]
        if who == PEER:
            label = f"pandas and implicit, {settings['factors']} factors, {settings['steps']} iterations"
            row(name, label, f"{score:.4f}", taken[who], "")
        else:
            row(
                name,
                f"`train {who}`, `recommend`",
                f"{score:.4f}",
                taken[who],
                times(taken[PEER] / taken[who]),
            )


if __name__ == "__main__":
    logging.getLogger("mpirank").setLevel(logging.ERROR)
    options = harness.parser_for(__doc__, ["MovieLens-1M", SHOP, "Gowalla"]).parse_args()
    table(f"From a log to a CSV of top-{K} lists", "data", "job", f"NDCG@{K}", "seconds", "lead")
    for name in options.only:
        job(harness.bench_of(options), name)
