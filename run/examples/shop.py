"""A shop's whole job, from daily files to explained lists.

LOGS is a folder of order lines with a customer, a product, a time and a title. STOCK is a Parquet table of the
products on sale. The model and the lists go into the folder OUTPUT.
"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq

import mpirank

parser = argparse.ArgumentParser(description=__doc__)
for name in "LOGS", "STOCK", "OUTPUT":
    parser.add_argument(name, type=Path)
logs, stock, output = vars(parser.parse_args()).values()
output.mkdir(exist_ok=True)

data = mpirank.prepare(logs)
past, latest = mpirank.split(data, by="time")
for estimator in (mpirank.Popular(), mpirank.Blend()):
    print(f"{type(estimator).__name__:8} ndcg@10 {estimator.fit(past).evaluate(latest)['ndcg@10']:.3f}")

model = mpirank.Blend().fit(data)
model.save(output / "model.h5")
lists = model.recommend(only=pq.read_table(stock), titles=logs, explain=True)
pq.write_table(lists, output / "lists.parquet")
for row in lists[:3].to_pylist():
    print(f"{row['user']}: {row['title']}, because of {' and '.join(row['because_titles'])}")
