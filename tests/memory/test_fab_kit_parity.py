"""Compare fab with fab-kit on seeded random memory trees and commit histories."""

import os
import random
import re
import shutil

import pytest

pytestmark = pytest.mark.peer

WORDS = [
    *("ab12", "(ab12)", "o/260101-ab12-add-thing", "1e10:", "(1e10, ab12)", "ab12.", "(#12)"),
    *("renamed", "No longer", "é", "a|b", "—", "`x`", "long" * 75),
]
LINKS = ["[l](/a/x.md)", "[l](/a/y.md#z)", "`[l](/none.md)`"]
DIRECTORIES = ["a", "a", "a/s", "a/s-t", "a-b", "a b", "B", "_shared", "_unsorted", "a/s/deep"]
NAMES = ["x", "y", "x-y", "x y", "é", "Z", "x.y"]


def mutate_memory_tree(memory, rng):
    def generate_phrase(words=WORDS):
        return " ".join(rng.choices(words, k=rng.randint(1, 5)))

    directory = memory / rng.choice(DIRECTORIES)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{rng.choice(NAMES)}.md"
    topics = sorted(each for each in memory.rglob("*.md") if each.stem in NAMES)
    match rng.choice(["write"] * 5 + ["stub", "seed", "remove", "move"]):
        case "stub":
            body = rng.choice(["", "# Mine\n", "| [x](x.md) | Kept |\n| [g](g.md) | Gone |\n"])
            (directory / "index.md").write_text(
                f'---\ndescription: "{generate_phrase()}"\n---\n{body}'
            )
        case "seed":
            (directory / "log.seed.md").write_text(
                f"## 2026-01-02\n- [x](/x.md) — {generate_phrase()}\n"
            )
        case "remove" if topics:
            rng.choice(topics).unlink()
        case "move" if topics:
            rng.choice(topics).rename(path)
        case _:
            head = rng.choice(["", f'---\ndescription: "{generate_phrase()}"\n---\n', "---\n"])
            leads = rng.choices(["", "- ", "*Introduced by*: "], k=rng.choice([2, 8, 420]))
            path.write_text(
                head + "\n".join(lead + generate_phrase(WORDS + LINKS) for lead in leads)
            )
    return generate_phrase()


def mask_blocking_advice(stderr):
    """Remove the explanation and the remedy of blocking findings, which fab words differently."""
    stderr = re.sub(
        r"(malformed frontmatter|`description:` findings) — .*index:\n", r"\1\n", stderr
    )
    return re.sub(r"(?m)^→ .*\(FKF §3\.2\).*\n", "", stderr)


@pytest.mark.parametrize("seed", range(10))
def test_same_output_and_files(repo, seed):
    rng, memory, saved = random.Random(seed), repo.root / "docs/memory", repo.base / "saved"
    repo.add_change(extra='summary: "Did: a | b (c)"\n')
    repo.add_change("1e10")

    def run_memory_index(tool, flags):
        shutil.rmtree(memory)
        shutil.copytree(saved, memory)
        result = repo.run(tool, "memory-index", *flags, code=None)
        written = {path: path.read_bytes() for path in memory.rglob("*.md")}
        return result.returncode, result.stdout, mask_blocking_advice(result.stderr), written

    for flags in (["--check"], [], ["--check", "--json"], [], ["--rebuild"]):
        for _ in range(5):
            subject = mutate_memory_tree(memory, rng)
            repo.run_git("add", "-A")
            day = f"2026-01-0{rng.randint(1, 4)}T12:00:00Z"
            repo.run_git("commit", "-q", "--allow-empty", "-m", subject, "--date", day)
        shutil.rmtree(saved, ignore_errors=True)
        shutil.copytree(memory, saved)
        assert run_memory_index("fab", flags) == run_memory_index(os.environ["FAB_PEER"], flags)
