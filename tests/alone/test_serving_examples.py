"""The shop's job, and the web service on the model that it leaves."""

import json
import runpy
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest

import mpirank
from tests.samples import likes

EXAMPLES = Path(__file__).parents[2] / "run" / "examples"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "logs").mkdir()
    log = pd.DataFrame(dict(zip(["customer", "sku"], likes(60, 40).nonzero(), strict=True)))
    log["title"], log["date"] = (
        "product " + log["sku"].astype(str),
        [f"2024-05-0{1 + row % 9}" for row in log.index],
    )
    for day, rows in log.groupby("date"):
        rows.to_csv(folder / "logs" / f"{day}.csv", index=False)
    pd.DataFrame({"sku": range(25), "price": 1}).to_parquet(folder / "stock.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sys, "argv", ["", *(str(folder / name) for name in ("logs", "stock.parquet", "output"))]
        )
        runpy.run_path(str(EXAMPLES / "shop.py"))
    return folder / "output"


def test_the_shop_s_lists_are_in_stock_and_explained(output):
    lists = pd.read_parquet(output / "lists.parquet")
    assert (lists["user"].nunique(), lists["item"].astype(int).max()) == (60, 24)
    assert lists["because_titles"][0][0] == f"product {lists['because'][0][0]}"


def test_the_web_service(output):
    model, command = mpirank.load(output / "model.h5"), [sys.executable, EXAMPLES / "web_service.py"]
    with subprocess.Popen([*command, output / "model.h5", "0"], stdout=subprocess.PIPE, text=True) as service:
        try:
            address = urlsplit(service.stdout.readline().strip())
            assert address.hostname == "127.0.0.1"

            def get(path):
                with closing(HTTPConnection("127.0.0.1", address.port, timeout=100)) as connection:
                    connection.request("GET", path)
                    response = connection.getresponse()
                    return response.status, json.load(response)

            assert get("/recommend?user=3&k=4&exclude=5") == (
                200,
                model.recommend(3, 4, exclude=5).to_pylist(),
            )
            assert (
                get("/basket?item=1&item=7&explain=1")[1]
                == model.recommend_for([1, 7], explain=True).to_pylist()
            )
            assert get("/recommend?user=stranger")[1][0]["source"] == "popular"
            assert get("/similar?item=novelty") == (200, [])
            assert [get(path)[0] for path in ("/basket?k=0", "/basket?k=many", "/other")] == [400, 400, 404]
        finally:
            service.terminate()
