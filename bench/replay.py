"""Replay a repository's last commits as parallel changes: `python -m bench replay REPOSITORY`.

Each first-parent commit becomes a change, whose scripted worker applies the real diff. A change
depends on an earlier one only if they edit the same path or the tests need that order, which is
computed before timing. It exits 1 unless `fab run --all --land` ends in the real tree, with one
commit for each change, no stop and no rework from the checks of test integrity, and 2 if the
repository cannot be replayed. Each plan declares the existing tests that its commit changes.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from bench.landed import count_landed_commits, find_history_errors
from bench.replay_history import (
    COMMAND_TIMEOUT_S,
    ReplayError,
    Verifier,
    add_test_dependencies,
    find_path_dependencies,
    read_commits,
)
from bench.replay_integrity import (
    format_declaration,
    is_fix,
    list_false_alarms,
    print_integrity_summary,
)
from tests.support.sandbox import INTAKE_TEMPLATE, Sandbox

# What package managers need to reach the user's registries from the sandbox.
_ENV_PREFIXES = ("PIP_", "UV_", "NPM_CONFIG_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS")
_ENV_SUFFIXES = ("_PROXY", "_CA_BUNDLE")
_USER_CONFIG_FILES = {
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "PIP_CONFIG_FILE": ".config/pip/pip.conf",
    "UV_CONFIG_FILE": ".config/uv/uv.toml",
}

# After a patch to a manifest it installs again, as an agent that adds a dependency would.
_WORKER = r"""
set -e
cat >/dev/null
id=$FAB_WORKER_CHANGE
write_plan() {
    printf '## Tasks\n\n- [x] T001 Apply the diff\n\n## Acceptance\n\n- [%s] A-001 It applies\n' \
        "$1" | cat - "$inputs/$id.declaration" >"fab/changes/260101-$id-replay/plan.md"
}
case $FAB_WORKER_STAGE in
    apply)
        git apply "$inputs/$id.patch" || git apply --reverse --check "$inputs/$id.patch"
        [ ! -e "$inputs/$id.setup" ] || sh "$inputs/$id.setup"
        write_plan ' ' ;;
    review) write_plan x ;;
esac
printf 'stage: %s\nstatus: success\nverdict: pass\nsummary: Replay of %s\n' \
    "$FAB_WORKER_STAGE" "$id" >"$FAB_WORKER_RESULT"
"""


def add_repository_arguments(parser):
    parser.add_argument("repository", type=Path, help="a local git repository; it is only read")
    parser.add_argument("--verify", required=True, metavar="COMMAND", help="run.verify: the tests")
    parser.add_argument("--setup", metavar="COMMAND", help="run.setup")
    parser.add_argument("--jobs", type=int, default=4, help="changes at a time (default 4)")
    parser.add_argument(
        "--program",
        action="append",
        default=[],
        help="the name or path of a program that the commands need besides python3; repeatable",
    )
    parser.add_argument("--keep", metavar="DIR", help="copy the sandbox here afterwards")


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m bench replay", description=__doc__)
    add_repository_arguments(parser)
    parser.add_argument("--commits", type=int, default=25, help="how many to replay (default 25)")
    args = parser.parse_args(argv)
    if min(args.commits, args.jobs) < 1:
        parser.error("--commits and --jobs must be at least 1")
    return args


def prepare_environment(sandbox, programs):
    for program in programs:
        if not (path := shutil.which(program)):
            raise ReplayError(f"--program {program} is not installed; give its path")
        (sandbox.bin / Path(path).name).symlink_to(Path(path).absolute())
    for name, relative_path in _USER_CONFIG_FILES.items():
        if (config_path := Path.home() / relative_path).exists():
            sandbox.env[name] = str(config_path)
    for name, value in os.environ.items():
        if name.upper().startswith(_ENV_PREFIXES) or name.upper().endswith(_ENV_SUFFIXES):
            sandbox.env[name] = value


def clone_repository(sandbox, repository):
    result = sandbox.run("git", "clone", "-q", repository.absolute(), ".", code=None)
    if result.returncode or sandbox.run("git", "rev-parse", "HEAD", code=None).returncode:
        raise ReplayError(f"{repository} is not a git repository with commits; clone it first")
    sandbox.run_git("remote", "remove", "origin")


def reset_to_base(sandbox, base_sha, commits):
    sandbox.run_git("checkout", "-q", "-B", "main", base_sha)
    paths = (path for commit in commits for path in commit.paths)
    if (sandbox.root / "fab").exists() or any(path.split("/")[0] == "fab" for path in paths):
        raise ReplayError("the repository has its own fab/; use a repository without one")


def create_project(sandbox, args, base_sha, commits, dependencies):
    """Reset main to `base_sha` and commit the changes. Return that commit's SHA."""
    reset_to_base(sandbox, base_sha, commits)
    # Not in .gitignore, which must end as the real commit has it.
    sandbox.write_file(".git/info/exclude", ".fab-*\n.status.yaml.lock\n")
    sandbox.write_script("replay-worker", f"inputs={sandbox.base}{_WORKER}")
    sandbox.write_config(
        agent={"workers": "replay"},
        providers={"replay": {"headless_command": "replay-worker"}},
        run={"verify": [args.verify]} | ({"setup": args.setup} if args.setup else {}),
    )
    sandbox.write_file("fab/project/constitution.md", "# Constitution\n")
    for commit, indexes in zip(commits, dependencies, strict=True):
        change_ids = json.dumps([commits[index].change_id for index in sorted(indexes)])
        directory = sandbox.add_change(
            commit.change_id, "replay", extra=f"depends_on: {change_ids}\n"
        )
        sandbox.write_file(directory / "intake.md", INTAKE_TEMPLATE.format(title=commit.subject))
        sandbox.write_file(
            commit.patch_path.with_suffix(".declaration"), format_declaration(commit)
        )
        if is_fix(commit):
            sandbox.run_fab("status", "set-change-type", commit.change_id, "fix")
        if args.setup and commit.edits_manifest:
            sandbox.write_file(commit.patch_path.with_suffix(".setup"), args.setup)
    sandbox.run_git("add", "--force", "fab")
    sandbox.run_git("commit", "-q", "-m", "Add the changes to replay")
    return sandbox.run_git("rev-parse", "HEAD")


def find_tree_differences(sandbox, expected_sha):
    """Return the paths outside fab/ in which main differs from `expected_sha`."""
    return sandbox.run_git(
        "diff", "--name-status", expected_sha, "main", "--", ":!fab"
    ).splitlines()


def print_changes(commits, dependencies, events, commit_counts):
    event_counts = Counter((event.get("change"), event["event"]) for event in events)
    print("| Change | Commit | Depends on | Workers | Verifications | Commits |")
    print("|---" * 6 + "|")
    for commit, indexes in zip(commits, dependencies, strict=True):
        cells = (
            commit.change_id,
            commit.sha[:8],
            " ".join(commits[index].change_id for index in sorted(indexes)),
            event_counts[commit.change_id, "worker-started"],
            event_counts[commit.change_id, "verifying"],
            commit_counts[commit.change_id],
        )
        print("| " + " | ".join(map(str, cells)) + " |")
    totals = Counter(event["event"] for event in events)
    print(f"workers for each change: {totals['worker-started'] / len(commits):.2f}")
    print(f"verifications for each change: {totals['verifying'] / len(commits):.2f}")


def replay_repository(sandbox, args):
    """Print the report, and return whether every check passed."""
    prepare_environment(sandbox, args.program)
    clone_repository(sandbox, args.repository)
    base_sha, commits = read_commits(sandbox, args.commits)
    verifier = Verifier(sandbox, base_sha, commits, args.setup, args.verify)
    dependencies = find_path_dependencies(commits)
    path_edge_count = sum(map(len, dependencies))
    add_test_dependencies(dependencies, verifier)
    start_sha = create_project(sandbox, args, base_sha, commits, dependencies)
    print(
        f"{len(commits)} changes up to {commits[-1].sha[:8]}; dependencies: {path_edge_count} "
        f"for paths, {sum(map(len, dependencies)) - path_edge_count} for tests",
        flush=True,
    )

    command = ("run", "--all", "--land", "--jobs", args.jobs, "--json")
    start_s = time.monotonic()
    result = sandbox.run_fab(*command, code=None, timeout_s=COMMAND_TIMEOUT_S * len(commits))
    elapsed_s = time.monotonic() - start_s

    events = [json.loads(line) for line in result.stdout.splitlines()]
    print_changes(commits, dependencies, events, count_landed_commits(sandbox, start_sha))
    print(f"wall time: {elapsed_s:.1f} s, with --jobs {args.jobs}")
    change_ids = [commit.change_id for commit in commits]
    print_integrity_summary(sandbox.root, change_ids)
    failures = {
        "paths that differ from the real tree": find_tree_differences(sandbox, commits[-1].sha),
        "history errors": [*find_history_errors(sandbox, start_sha, change_ids)],
        "stops": [
            f"{event['change']}: {event['why']}: {event['reason']}"
            for event in events
            if event["event"] == "change-stopped"
        ],
        "false alarms": list_false_alarms(events),
        "run errors": [f"exit {result.returncode}: {result.stderr}"] if result.returncode else [],
    }
    for name, cases in failures.items():
        print(f"{name}: {len(cases)}", *cases[:10], sep="\n  ")
    return not any(failures.values())


def main(argv):
    args = parse_arguments(argv)
    with Sandbox() as sandbox:
        try:
            passed = replay_repository(sandbox, args)
        except ReplayError as error:
            print(f"replay: {error}", file=sys.stderr)
            return 2
        if args.keep:
            shutil.copytree(sandbox.base, args.keep, symlinks=True, dirs_exist_ok=True)
    return 0 if passed else 1
