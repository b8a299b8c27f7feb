"""memory-index, impact, pr-meta, write sets and the bus.

`memory-index --check` runs on a clone of the repository in FAB_PEER_REPO, or else on a generated
tree of about that size, and again with ten times the memory files and changes.
"""

import itertools
import os
import random
import shutil

from bench.harness import BenchmarkRow, benchmark_command, measure_ms
from fab.change.write_set import WriteSet, check_overlap
from tests.support.sandbox import Sandbox

PEER_REPO = os.environ.get("FAB_PEER_REPO")
WORDS = [
    "the",
    "worker",
    "`writes`",
    "its",
    "(result)",
    "—",
    "and",
    "[a",
    "link](/d0/t0.md)",
    "previously,",
    "waits",
]


def generate_memory_tree(sandbox):
    """Write a generated `docs/memory/` tree in `sandbox`."""
    rng = random.Random(1)
    sandbox.create_project()
    for index in range(450):
        sandbox.add_change(f"c{index:03}")
    for index in range(30):
        body = "\n".join(" ".join(rng.choices(WORDS, k=25)) for _ in range(400))
        path = f"docs/memory/d{index % 5}/t{index}.md"
        sandbox.write_file(path, f"---\ndescription: Topic {index}\n---\n{body}\n")
        sandbox.commit_all(f"Write it down (c{index:03})")


def replicate_memory_tree(sandbox, times):
    memory, changes = sandbox.root / "docs/memory", sandbox.root / "fab/changes"
    domains = [path for path in memory.iterdir() if path.is_dir()]
    statuses = list(changes.rglob(".status.yaml"))
    for copy in range(1, times):
        for domain in domains:
            shutil.copytree(domain, memory / f"{domain.name}-{copy}")
        for index, status in enumerate(statuses):
            directory = changes / f"archive/2025/01/250101-{copy}{index:03}-copy"
            sandbox.write_file(directory / status.name, f"# {directory.name}\n{status.read_text()}")
    sandbox.commit_all()


def measure_pairwise_overlap(count):
    """Time the comparison of every pair among `count` write sets."""
    rng = random.Random(1)

    def generate_patterns():
        files = [f"src/p{rng.randrange(300)}/f{rng.randrange(30)}.py" for _ in range(8)]
        return (*files, f"tests/p{rng.randrange(300)}/**", f"docs/p{rng.randrange(300)}/*.md")

    sets = [WriteSet(f"change-{index}", generate_patterns(), True) for index in range(count)]
    return measure_ms(lambda: [check_overlap(*pair) for pair in itertools.combinations(sets, 2)])


def run_benchmark():
    with Sandbox() as sandbox:
        if PEER_REPO:
            sandbox.run_git("-c", "safe.directory=*", "clone", "-q", PEER_REPO, ".")
        else:
            generate_memory_tree(sandbox)
        source = "fab-kit's repository" if PEER_REPO else "a generated tree"
        sandbox.run_fab("memory-index")
        yield benchmark_command(
            sandbox, "memory-index", "--check", label=f"`memory-index --check`, {source}", runs=10
        )
        yield benchmark_command(sandbox, "impact", "HEAD~3", "HEAD", runs=10)
        replicate_memory_tree(sandbox, 10)
        sandbox.run_fab("memory-index")
        label = "`memory-index --check`, ten times that"
        yield benchmark_command(sandbox, "memory-index", "--check", label=label, runs=4, code=None)
    with Sandbox() as sandbox:
        sandbox.create_project()
        for change in ("ab12", "cd34"):
            sandbox.write_file(
                sandbox.add_change(change) / "plan.md", f"## Write Set\n- src/{change}/**\n"
            )
        yield benchmark_command(sandbox, "pr-meta", "ab12", "--type", "feat", runs=10)
        yield benchmark_command(sandbox, "write-set", "check", "ab12", "cd34", runs=10, peer=False)
        yield benchmark_command(
            sandbox, "bus", "post", "ab12", "--agent", "a", "--summary", "s", runs=10, peer=False
        )
    yield BenchmarkRow(
        "Write sets of 300 changes, compared pairwise", [measure_pairwise_overlap(300)]
    )
