"""Serve the exported vectors of a model without a sparse term with faiss. Usage: faiss_search.py FOLDER"""

import sys

import faiss
import numpy as np
import pyarrow.parquet as pq

users, items = (pq.read_table(f"{sys.argv[1]}/{side}.parquet") for side in ("users", "items"))
user_vectors, item_vectors = (np.stack(table["vector"].to_numpy()) for table in (users, items))

index = faiss.IndexFlatIP(item_vectors.shape[1])  # the inner product is the score
index.add(item_vectors)
scores, rows = index.search(user_vectors[:1], 5)  # faiss does not know what the user has seen
for score, row in zip(scores[0], rows[0], strict=True):
    print(users["id"][0], items["id"][row], score)
