"""A model behind HTTP, on this machine only.

/recommend?user=ID, /basket?item=ID&item=ID and /similar?item=ID answer in JSON.
All take k= and exclude=, and the first two explain=1.
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import mpirank

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("port", nargs="?", type=int, default=8000)
arguments = parser.parse_args()

model = mpirank.load(arguments.model)
ROUTES = {
    "/recommend": (model.recommend, "user"),
    "/basket": (model.recommend_for, "item"),
    "/similar": (model.similar_items, "item"),
}


def answer(path, query):
    if path not in ROUTES:
        return 404, {"error": f"the paths are {', '.join(ROUTES)}"}
    ask, parameter = ROUTES[path]
    options = {"explain": True} if query.get("explain") == ["1"] and path != "/similar" else {}
    try:
        k = int(query.get("k", ["10"])[0])
        return 200, ask(query.get(parameter, []), k, exclude=query.get("exclude"), **options).to_pylist()
    except ValueError as error:  # mpirank.InputError is one
        return 400, {"error": str(error)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        status, content = answer(url.path, parse_qs(url.query))
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


model.recommend_for(model.item_ids_[:1])  # so that no visitor waits for the kernels to load
with ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
