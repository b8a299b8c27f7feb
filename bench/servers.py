"""A status query through `fab serve` and `fab mcp`, against starting fab-kit's binary for it.

Each sample asks about another change, and all interfaces alternate so that drift cancels out.
"""

import json
import random

from bench.harness import PEER, BenchmarkRow, measure_ms
from tests.support.sandbox import Sandbox
from tests.support.stdio_clients import McpClient, ServeClient

RUNS = 200
SIZES = (50, 500)
GOALS = {"serve": "goal 5x", "mcp": "goal 2x"}


def measure_queries(sandbox, change_ids):
    """Return the samples of each interface, in milliseconds."""
    serve, mcp = ServeClient(sandbox), McpClient(sandbox)

    def query_serve(client, change_id):
        return json.loads(client.run("status", "progress-map", change_id, "--json").stdout)

    queries = {
        "serve": lambda change_id: query_serve(serve, change_id),
        "mcp": lambda change_id: mcp.call_tool("get_status", change=change_id),
    }
    if PEER:
        peer_serve = ServeClient(sandbox, PEER)
        queries["peer serve"] = lambda change_id: query_serve(peer_serve, change_id)
        queries["peer"] = lambda change_id: sandbox.run(
            PEER, "status", "progress-map", change_id, "--json"
        )
    samples = {name: [] for name in queries}
    for change_id in random.Random(0).choices(change_ids, k=RUNS):
        for name, query in queries.items():
            samples[name].append(measure_ms(lambda q=query, c=change_id: q(c)))
    return samples


def run_benchmark():
    for size in SIZES:
        with Sandbox() as sandbox:
            sandbox.create_project()
            change_ids = [f"c{index:03}" for index in range(size)]
            for change_id in change_ids:
                sandbox.add_change(change_id, stage="review")
            samples = measure_queries(sandbox, change_ids)
        for name, goal in GOALS.items():
            label = f"Status through `fab {name}`, {size} changes"
            yield BenchmarkRow(label, samples[name], samples.get("peer"), note=goal)
        if PEER:
            label = f"`serve` against fab-kit's `serve`, {size} changes"
            yield BenchmarkRow(label, samples["serve"], samples["peer serve"])
