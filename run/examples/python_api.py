"""Train on a data frame, ask the three questions, and serve a new user. Usage: python_api.py LOG.csv"""

import sys

import pandas as pd

import mpirank

log = pd.read_csv(sys.argv[1])  # with the columns user, item and time, as `mpirank generate` writes
cut = log["time"].quantile(0.8)
past, future = log[log["time"] < cut], log[log["time"] >= cut]

for model in mpirank.Popular(), mpirank.SVD(), mpirank.BPR(), mpirank.Blend(seed=0):
    model.fit(past, ranks=2)
    print(f"{type(model).__name__:8} ndcg@10 {model.evaluate(future, k=10)['ndcg@10']:.4f}")

user, item = past.iloc[0][["user", "item"]]
print(model.recommend([user], k=3).to_pandas())
print(model.similar_items([item], k=3).to_pandas())
print(model.similar_users([user], k=3).to_pandas())

visit = pd.DataFrame({"user": "a newcomer", "item": past["item"].iloc[:3]})
print(model.recommend(history=visit, k=3).to_pandas())
