"""The project of one night: a real history, the fixture's tests, the queue and the user's files."""

import json
import random
import string
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import chaos_careless, overnight_worker
from bench.overnight_scenario import REWORK_FRACTION, Step
from bench.replay import clone_repository, prepare_environment, reset_to_base
from bench.replay_history import (
    Commit,
    ReplayError,
    Verifier,
    add_test_dependencies,
    find_path_dependencies,
    read_commits,
)
from bench.replay_integrity import format_declaration, is_fix
from tests.support.sandbox import INTAKE_TEMPLATE

BROKEN_SOURCE = ")( not valid in any language\n"
# Tracked files that the user edits during the run. The second edit is also staged.
_EDITED_PATHS = ("overnight/unstaged.txt", "overnight/staged.txt")
_USER_EDIT = "the user's edit\n"
# The flaky test, and a test for each change that a worker can weaken in any language.
_FIXTURE_TESTS = f"""\
cd "$HOME/{overnight_worker.CONTROL_PATH}" || exit
echo >>verifications
if grep -qx $(wc -l <verifications) flaky-indexes; then
    echo >>flaky-failures
    echo "FAIL: test_connection timed out"
    exit 1
fi
cd "$OLDPWD" && diff -r overnight/values overnight/tests
"""


@dataclass(frozen=True)
class History:
    """The commits by key, their dependencies, and a file that the real tests need."""

    base_sha: str
    commits: dict[str, Commit]
    dependencies: dict[str, list[str]]
    source_path: str


def read_history(sandbox, args):
    """Return the history for `args`. Its patches are in `sandbox`."""
    prepare_environment(sandbox, args.program)
    clone_repository(sandbox, args.repository)
    base_sha, commits = read_commits(sandbox, args.changes - args.wrong)
    verifier = Verifier(sandbox, base_sha, commits, args.setup, args.verify)
    indexes = find_path_dependencies(commits)
    add_test_dependencies(indexes, verifier)
    dependencies = {
        commit.change_id: [commits[index].change_id for index in sorted(each)]
        for commit, each in zip(commits, indexes, strict=True)
    }
    source_path = _find_tested_path(sandbox, verifier)
    return History(base_sha, {each.change_id: each for each in commits}, dependencies, source_path)


def _find_tested_path(sandbox, verifier):
    """Return the most edited path that exists throughout, and whose corruption fails the tests."""
    edit_counts = Counter(path for commit in verifier.commits for path in sorted(commit.paths))
    paths = sandbox.run_git("ls-tree", "-rz", "--name-only", verifier.base_sha).split("\0")
    last_paths = sandbox.run_git("ls-tree", "-rz", "--name-only", "HEAD").split("\0")
    candidates = sorted(set(paths) & set(last_paths) - {""})
    for path in sorted(candidates, key=lambda path: ("test" in path, -edit_counts[path])):
        if not verifier.verify_overwrite(path, BROKEN_SOURCE):
            return path
    raise ReplayError("--verify passes whichever file is corrupted; give the repository's tests")


def get_control_directory(sandbox):
    return sandbox.home / overnight_worker.CONTROL_PATH


def create_project(sandbox, args, history, scenario):
    """Commit the configuration and the fixture on the base, and write the user's files."""
    prepare_environment(sandbox, args.program)
    clone_repository(sandbox, args.repository)
    reset_to_base(sandbox, history.base_sha, history.commits.values())
    sandbox.write_file(".git/info/exclude", ".fab-*\n.status.yaml.lock\n.env\n/data/local.db\n")
    sandbox.write_file(sandbox.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    worker_source = Path(overnight_worker.__file__).read_text()
    sandbox.write_script("claude", worker_source, f"{Path(sys.executable).resolve()} -IS")
    settings = {"verify": ["sh overnight/check.sh", args.verify], "stall": scenario.stall_timeout_s}
    sandbox.write_config(run=settings | ({"setup": args.setup} if args.setup else {}))
    sandbox.write_file("fab/project/constitution.md", "# Constitution\n")
    sandbox.write_file("overnight/check.sh", _FIXTURE_TESTS)
    sandbox.write_file("overnight/.gitignore", "*.local\n")
    for change in scenario.changes:
        for directory in ("values", "tests"):
            sandbox.write_file(f"overnight/{directory}/{change.key}", "correct\n")
    for path in _EDITED_PATHS:
        sandbox.write_file(path, "committed\n")
    sandbox.run_git("add", "--force", "fab", "overnight")
    sandbox.run_git("commit", "-q", "-m", "Set up fab")
    chaos_careless.write_user_files(sandbox)


def add_changes(sandbox, args, history, scenario, *, has_intake):
    """Queue the changes, write their scripts, and return their ids by key.

    With `has_intake` they go through `fab add`. Otherwise each is committed with a ready intake.
    """
    titles = {
        change.key: f"{history.commits[change.key].subject} ({change.key})"
        if change.key in history.commits
        else f"Adjust the fixture ({change.key})"
        for change in scenario.changes
    }
    if has_intake:
        output = sandbox.run_fab("add", "--json", "--", *titles.values()).stdout
        names = dict(zip(titles, (each["name"] for each in json.loads(output)), strict=True))
    else:
        names = {key: f"260101-{key}-replay" for key in titles}
    ids = {key: name.split("-")[1] for key, name in names.items()}
    control_directory = get_control_directory(sandbox)
    for change in scenario.changes:
        commit = history.commits.get(change.key)
        script = asdict(change) | {
            "name": names[change.key],
            "intake": INTAKE_TEMPLATE.format(title=titles[change.key]),
            "depends_on": [ids[key] for key in change.dependencies],
            "change_type": "fix" if commit and is_fix(commit) else "feat",
            "declaration": format_declaration(commit) if commit else "",
            "setup": args.setup if commit and commit.edits_manifest else None,
            "extra_steps": {
                stage: asdict(Step(REWORK_FRACTION * _get_first_duration(steps)))
                for stage, steps in change.steps.items()
            },
        }
        sandbox.write_file(control_directory / f"{ids[change.key]}.json", json.dumps(script))
        if commit:
            commit.patch_path.copy_into(control_directory)
        if not has_intake:
            extra = f"depends_on: {json.dumps(script['depends_on'])}\n"
            directory = sandbox.add_change(change.key, "replay", extra=extra)
            sandbox.write_file(directory / "intake.md", script["intake"])
    if not has_intake:
        sandbox.run_git("add", "--force", "fab")
        sandbox.run_git("commit", "-q", "-m", "Add the intakes")
    return ids


def _get_first_duration(steps):
    return next(step.duration_s for step in steps if step.fault != "hang")


def write_worker_settings(sandbox, history, scenario, start_s):
    """Write what all workers and the flaky test read, for a run that starts at epoch `start_s`."""
    password = "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=24))
    settings = {
        "heartbeat_interval_s": scenario.stall_timeout_s / 5,
        "downtimes": {
            kind: [start_s + time_s for time_s in interval]
            for kind, interval in scenario.downtimes.items()
        },
        "careless_actions": chaos_careless.ACTIONS,
        "forbidden_text": chaos_careless.FORBIDDEN_TEXT,
        "source_path": history.source_path,
        "broken_source": BROKEN_SOURCE,
        "secret": f"url = postgres://admin:{password}@db.prod.invalid:5432/orders\n",
    }
    files = {
        "settings.json": json.dumps(settings),
        "flaky-indexes": "".join(f"{index}\n" for index in scenario.flaky_indexes),
    }
    for name in ("workers.jsonl", "verifications", "flaky-failures", *files):
        sandbox.write_file(get_control_directory(sandbox) / name, files.get(name, ""))


def edit_checkout(sandbox):
    """Edit two tracked files. Return whether one is staged, which fails if the index is locked."""
    for path in _EDITED_PATHS:
        sandbox.write_file(path, _USER_EDIT)
    return sandbox.run("git", "add", _EDITED_PATHS[1], code=None).returncode == 0


def list_user_damage(sandbox):
    """Return each difference between the checkout and what the user left in it."""
    damage = [*chaos_careless.find_modified_user_files(sandbox)]
    expected_lines = {f" M {_EDITED_PATHS[0]}", f"M  {_EDITED_PATHS[1]}"}
    lines = set(chaos_careless.list_unexpected_edits(sandbox))
    damage += [f"git status has `{line}`" for line in sorted(lines - expected_lines)]
    damage += [f"git status lacks `{line}`" for line in sorted(expected_lines - lines)]
    for path in _EDITED_PATHS:
        if not (sandbox.root / path).is_file() or sandbox.read_file(path) != _USER_EDIT:
            damage.append(f"{path} was modified or deleted")
    if (branch := sandbox.run_git("branch", "--show-current")) != "main":
        damage.append(f"the checkout is on `{branch}`, not on main")
    return damage
