"""`fab web` with 500 changes: pages, updates, and a diff of 20,000 lines. Each goal is 200 ms."""

import time

from bench.harness import BenchmarkRow, measure_ms
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent
from tests.support.web_server import WebServer, wait_for_update

CHANGE_COUNT, WORKER_COUNT, DIFF_LINE_COUNT, SAMPLE_COUNT = 500, 10, 20_000, 10


def run_benchmark():
    with Sandbox() as sandbox:
        create_changes(sandbox)
        server = WebServer(sandbox)
        pages = {
            f"Inbox, {CHANGE_COUNT} changes": "/",
            f"Board, {CHANGE_COUNT} changes": "/board",
            "A change": "/changes/diff",
            f"The first page of a diff of {DIFF_LINE_COUNT:,} lines": "/changes/diff/diff",
            "A later page of it": "/changes/diff/diff?page=20",
        }
        for label, path in pages.items():
            samples = [measure_ms(lambda p=path: server.get_page(p)) for _ in range(SAMPLE_COUNT)]
            yield BenchmarkRow(label, samples)
        samples = []
        with server.open_response("/board", Accept="text/event-stream") as stream:
            wait_for_update(stream, "Board")
            for index in range(1, SAMPLE_COUNT + 1):
                time.sleep(0.7)
                name = f"260101-c{CHANGE_COUNT - index}-add-thing"
                sandbox.write_file(f"fab/changes/{name}/.status.yaml", "{")
                samples.append(measure_ms(lambda n=index: wait_for_update(stream, f"({n}) Board")))
        yield BenchmarkRow("A file changes → the Board's update arrives", samples)


def create_changes(sandbox):
    sandbox.create_project()
    agent = ScriptedAgent(sandbox)
    lines = (f'def get_{n}(row): return row["key"] + {n}  # Note\n' for n in range(DIFF_LINE_COUNT))
    source_path = sandbox.write_file(sandbox.base / "large.py", "".join(lines))
    agent.set_script("diff.apply", f"make_edits; cp {source_path} src/; write_success")
    sandbox.add_change("diff")
    sandbox.commit_all()
    sandbox.run_fab("run", "diff")
    agent.set_script("any.apply", "exec sleep 600")
    for index in range(CHANGE_COUNT):
        sandbox.add_change(f"c{index:03}", stage="apply")
    for index in range(WORKER_COUNT):
        sandbox.run_fab("dispatch", "start", f"c{index:03}", "apply", "--headless", stdin="Work.")
