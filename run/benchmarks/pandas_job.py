"""From logs to a CSV of lists with pandas and implicit's ALS. Usage: pandas_job.py SETTINGS OUTPUT LOG...

SETTINGS is JSON: the names of the columns, the lists' length, and the settings that race.py has found.
"""

import json
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as implicit asks

import numpy as np
import pandas as pd
import pyarrow.csv
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares

given, output, paths = json.loads(sys.argv[1]), sys.argv[2], sys.argv[3:]
columns = {given[role]: role for role in ("user", "item", "value", "time") if role in given}
if len(paths) == 1:
    log = pd.read_csv(paths[0], usecols=list(columns), engine="pyarrow")
else:  # a small file may have only items that look like numbers
    log = pd.concat(pd.read_csv(path, usecols=list(columns), dtype={given["item"]: str}) for path in paths)
log = log.rename(columns=columns).dropna()
if "value" in log:
    log = log[log["value"] > 0].astype({"user": int})
(log["row"], users), (log["column"], items) = pd.factorize(log["user"]), pd.factorize(log["item"])

if "half_life" in given:
    log["time"] = pd.to_datetime(log["time"])
    log = log.groupby(["row", "column"], sort=False)["time"].agg(["size", "max"]).reset_index()
    ages = (log["max"].max() - log["max"]) / pd.Timedelta(days=given["half_life"])
    weights = log["size"] ** given["count_power"] * 0.5**ages
else:
    weights = np.ones(len(log))
weights = np.asarray(1 + (given["confidence"] - 1) * weights, np.float32)
matrix = scipy.sparse.csr_matrix((weights, (log["row"], log["column"])))

model = AlternatingLeastSquares(
    given["factors"],
    given["regularization"],
    iterations=given["steps"],
    num_threads=given["threads"],
    random_state=0,
)
model.fit(matrix, show_progress=False)
found, scores = model.recommend(np.arange(len(users)), matrix, given["k"])
ranks = np.tile(np.arange(1, given["k"] + 1), len(users))
lists = {
    "user": users.repeat(given["k"]),
    "item": items.take(found.ravel()),
    "rank": ranks,
    "score": scores.ravel(),
}
pyarrow.csv.write_csv(pyarrow.table(pd.DataFrame(lists)), output)  # several times as fast as `to_csv`
