"""A repository's last commits as patches, and the dependencies between them."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath

# A patch to one of these files can change what the setup command installs.
MANIFEST_NAMES = {
    *("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "uv.lock"),
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "Cargo.toml", "go.mod"),
}
COMMAND_TIMEOUT_S = 1800


class ReplayError(Exception):
    """The repository cannot be replayed with the given options."""


@dataclass(frozen=True)
class Commit:
    change_id: str
    sha: str
    subject: str
    paths: frozenset[str]
    patch_path: Path
    added_paths: frozenset[str] = frozenset()

    @property
    def edits_manifest(self):
        return any(PurePosixPath(path).name in MANIFEST_NAMES for path in self.paths)


def read_commits(sandbox, commit_count):
    """Return the base's SHA and the commits after it, oldest first, without the empty ones."""
    shas = sandbox.run_git("rev-list", "--first-parent", f"-{commit_count + 1}", "HEAD").split()[
        ::-1
    ]
    if len(shas) <= commit_count:
        raise ReplayError(f"{commit_count} commits are needed, but {len(shas) - 1} follow the root")
    commits = []
    for parent, sha in pairwise(shas):
        diff = ("diff-tree", "-r", "--no-renames", parent, sha)
        paths = frozenset(sandbox.run_git(*diff, "--name-only", "-z").split("\0")) - {""}
        if paths:
            change_id = f"r{len(commits):03}"
            patch_path = sandbox.base / f"{change_id}.patch"
            sandbox.run_git(*diff, "--binary", f"--output={patch_path}")
            subject = sandbox.run_git("log", "-1", "--format=%s", sha)
            added = sandbox.run_git(*diff, "--name-only", "-z", "--diff-filter=A").split("\0")
            commits.append(Commit(change_id, sha, subject, paths, patch_path, frozenset(added)))
    if not commits:
        raise ReplayError(f"the last {commit_count} commits are all empty; raise --commits")
    return shas[0], commits


class Verifier:
    """Runs the verification command on the base plus a subset of the commits, once per subset."""

    def __init__(self, sandbox, base_sha, commits, setup_command, verify_command):
        self.sandbox, self.base_sha, self.commits = sandbox, base_sha, commits
        self.setup_command, self.verify_command = setup_command, verify_command
        self.directory = sandbox.base / "probe"
        self.results = {}
        self._installed_indexes = None
        sandbox.run_git("clone", "-q", "--shared", "--no-checkout", sandbox.root, self.directory)

    def verify_subset(self, indexes):
        """Return whether the command passes. `indexes` must include their own dependencies."""
        key = frozenset(indexes)
        if key not in self.results:
            self.results[key] = self._run_subset(sorted(key))
        return self.results[key].returncode == 0

    def require_prefix(self, last_index):
        """Raise `ReplayError` unless the command passes on the real commit at `last_index`."""
        indexes = frozenset(range(last_index + 1))
        if not self.verify_subset(indexes):
            result = self.results[indexes]
            raise ReplayError(
                f"`{result.args[-1]}` fails at commit {self.commits[last_index].sha[:12]} itself; "
                f"change --setup, --verify or --commits\n{(result.stdout + result.stderr)[-2000:]}"
            )

    def verify_overwrite(self, path, text):
        """Return whether the command passes on the base with `text` in the file `path`."""
        return self._run_subset([], {path: text}).returncode == 0

    def _run_subset(self, indexes, overwrites=None):
        self.sandbox.run_git("read-tree", "--reset", "-u", self.base_sha, cwd=self.directory)
        for index in indexes:
            self.sandbox.run_git(
                "apply", "--index", self.commits[index].patch_path, cwd=self.directory
            )
        manifest_indexes = [index for index in indexes if self.commits[index].edits_manifest]
        if self.setup_command and manifest_indexes != self._installed_indexes:
            self._installed_indexes = None
            if (result := self._run_shell(self.setup_command)).returncode:
                return result
            self._installed_indexes = manifest_indexes
        for path, text in (overwrites or {}).items():
            self.sandbox.write_file(self.directory / path, text)
        return self._run_shell(self.verify_command)

    def _run_shell(self, command):
        # Python validates bytecode by size and whole seconds, which two subsets can share.
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        options = {"cwd": self.directory, "env": env, "code": None, "timeout_s": COMMAND_TIMEOUT_S}
        # With stderr merged, the sandbox does not take a failing test's traceback for fab's.
        return self.sandbox.run("sh", "-c", 'sh -c "$0" 2>&1', command, **options)


def find_path_dependencies(commits):
    """For each commit, the indexes of the commits that last edited its paths."""
    last_editors, dependencies = {}, []
    for index, commit in enumerate(commits):
        dependencies.append(
            {
                editor
                for edited_path, editor in last_editors.items()
                if any(_paths_overlap(edited_path, path) for path in commit.paths)
            }
        )
        last_editors |= dict.fromkeys(commit.paths, index)
    return dependencies


def _paths_overlap(first, second):
    """Equal paths overlap, and so do a file and a directory that replaces it."""
    return f"{first}/".startswith(f"{second}/") or second.startswith(f"{first}/")


def compute_closure(dependencies, index):
    """Return `index` with its transitive dependencies, which all have lower indexes."""
    closure = {index}
    for current in range(index, -1, -1):
        if current in closure:
            closure |= dependencies[current]
    return closure


def add_test_dependencies(dependencies, verifier):
    """Add edges until each commit passes when it lands as early, and as late, as the graph allows.

    The orders between those two extremes are not tried: their number is exponential.
    """
    while edge := _find_missing_edge(dependencies, verifier):
        dependent, dependency = edge
        dependencies[dependent].add(dependency)


def _find_missing_edge(dependencies, verifier):
    closures = [compute_closure(dependencies, index) for index in range(len(dependencies))]
    for index, closure in enumerate(closures):
        if not verifier.verify_subset(closure):
            verifier.require_prefix(index)
            for earlier in range(index):
                if verifier.verify_subset(closure | set(range(earlier + 1))):
                    return index, earlier
    for index in range(len(closures)):
        later = [each for each in range(index + 1, len(closures)) if index not in closures[each]]
        if not verifier.verify_subset([*range(index + 1), *later]):
            verifier.require_prefix(index)
            for count, dependent in enumerate(later, 1):
                if not verifier.verify_subset([*range(index + 1), *later[:count]]):
                    return dependent, index
    return None
