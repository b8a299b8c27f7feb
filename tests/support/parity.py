"""Copies of one repository for fab and fab-kit's Go binary, and functions that compare them.

Every difference that is tolerated here is a row of docs/compatibility.md.
"""

import os
import re
import shutil
import time

from fab.change.resolve import list_archive_directories, list_changes
from fab.change.status import TEXT_KEYS, Confidence, PlanCounts
from fab.formats import parse_version, select_formats
from fab.kit_files import get_bundled_kit_dir
from fab.project import Project
from fab.stage import STAGES
from supervisor import timestamps
from supervisor.storage import yaml
from tests.support.sandbox import FAB_EXECUTABLE, Sandbox

PEER = os.environ.get("FAB_PEER")
PEER_REPO = os.environ.get("FAB_PEER_REPO")
# The number of active changes, and of archived ones, that a clone of PEER_REPO keeps.
CHANGE_LIMIT = int(os.environ.get("FAB_PARITY_CHANGES", "40"))
TOOLS = {"fab": FAB_EXECUTABLE, "peer": PEER}
_UNWRITTEN = (".cache", ".git", "src", "app")  # Caches and large directories are not compared.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_START_TIMESTAMP = timestamps.format_timestamp(time.time() - 1)


class ParitySandbox(Sandbox):
    """A sandbox with a clone of `FAB_PEER_REPO`, or a small generated project if it is unset.

    The project is pinned to the release of `FAB_PEER`, whose formats are in `formats`.
    """

    def __init__(self, tool_directory):
        super().__init__(tool_directory)
        self.env["FAB_KIT_PATH"] = str(get_bundled_kit_dir())
        if PEER_REPO:
            self.run_git("clone", "-q", "--shared", PEER_REPO, ".")
            self.run_git("update-ref", "refs/remotes/origin/main", "HEAD~3")
            project = Project(self.root)
            for changes in (list_changes(project), list_archive_directories(project)):
                for change in changes[:-CHANGE_LIMIT]:
                    shutil.rmtree(change.dir)
        else:
            self.create_project()
            for number, stage in enumerate(STAGES):
                self.add_change(f"c{number}x{number}", f"sample-{stage}", stage=stage)
            self.write_file("fab/backlog.md", "- [ ] [c1x1] 2026-01-01: An idea\n")
        version = parse_version(self.run(PEER, "--version").stdout.split()[2])
        self.formats = select_formats(version)
        self.write_file("fab/.fab-version", f"{version}\n")
        self.commit_paths("fab")
        self.fingerprints = self._read_fingerprints()

    def commit_paths(self, *paths):
        self.run_git("add", "-A", "--", *paths)
        self.run_git("commit", "-q", "--allow-empty", "-m", "Work")

    def commit_changes_from(self, source):
        """Commit the changes of the sandbox `source`, so that line counts agree in both."""
        if source is not self:
            # Only fab's history has `bypass` events.
            for name in (".status.yaml", ".history.jsonl"):
                for path in (source.root / "fab/changes").glob(f"*/{name}"):
                    shutil.copy(path, self.root / path.relative_to(source.root))
        self.commit_paths("fab/changes")
        self.list_modified_paths()

    def run_tool(self, tool, args):
        completed = self.run(TOOLS[tool], *args, code=None)
        return completed.returncode, self.normalize_output(completed.stdout), completed.stderr

    def normalize_output(self, stdout):
        return _normalize_wording(self.mask_volatile_text(stdout))

    def mask_volatile_text(self, text):
        """Return `text` with the parts that depend on the time or the directory masked."""
        text = text.replace(str(self.base), "BASE")
        text = re.sub(r', active_s: \d+|"duration_s":\d+,|"run":"\w{8}",', "", text)
        return _TIMESTAMP.sub(
            lambda timestamp: "NOW" if timestamp[0] >= _START_TIMESTAMP else timestamp[0], text
        )

    def list_modified_paths(self):
        """Return the paths that were written, created or removed since the last call."""
        before, self.fingerprints = self.fingerprints, self._read_fingerprints()
        return {path for path, _ in before.items() ^ self.fingerprints.items()}

    def read_masked_content(self, path):
        file = self.base / path
        if file.is_symlink():
            return f"-> {os.readlink(file)}"
        return (
            self.mask_volatile_text(file.read_bytes().decode(errors="replace"))
            if file.exists()
            else None
        )

    def _read_fingerprints(self):
        fingerprints = {}
        for top in (self.root, self.home):
            for directory, directories, names in os.walk(top):
                directories[:] = [name for name in directories if name not in _UNWRITTEN]
                for name in names:
                    if not name.endswith(".lock"):
                        stat = os.lstat(f"{directory}/{name}")
                        path = f"{directory}/{name}".removeprefix(f"{self.base}/")
                        fingerprints[path] = stat.st_ino, stat.st_mtime_ns, stat.st_size
        return fingerprints


def normalize_file_pair(path, ours, theirs):
    """Reduce both tools' versions of the file `path` to the content that must be equal."""
    if path.endswith("/config.yaml"):
        return (yaml.load_mapping(text or "", path) for text in (ours, theirs))
    if path.endswith("/.history.jsonl"):
        return re.sub(r'(?m)^.*"event":"bypass".*\n', "", ours or ""), theirs or ""
    if not path.endswith("/.status.yaml") or None in (ours, theirs):
        return ours, theirs
    if _convert_to_current_layout(ours):
        return (_normalize_lines(ours), normalize_status(ours)), (
            _normalize_lines(theirs),
            normalize_status(theirs),
        )
    return normalize_status(ours), normalize_status(theirs)


def normalize_status(text):
    """Parse a status file, ignoring that fab-kit adds absent keys and drops retired stages."""
    status = yaml.load_mapping(text, "status", TEXT_KEYS)
    metrics = status.get("stage_metrics") or {}
    filled = status | {
        "progress": dict.fromkeys(STAGES, "pending") | status["progress"],
        "plan": PlanCounts()._asdict() | status.get("plan", {}),
        "confidence": Confidence()._asdict() | status.get("confidence", {}),
        "stage_metrics": {stage: metrics[stage] for stage in STAGES if metrics.get(stage)},
        "last_updated": None,
    }
    return {key: value for key, value in filled.items() if value}


def _normalize_wording(stdout):
    stdout = re.sub(r'^id: "(\w{4})"$', r"id: \1", stdout, flags=re.M).replace("✗ ✓", "✗")
    stdout = re.sub(r"^\| excluded \|.*\n", "", stdout, flags=re.M)
    stdout = re.sub(r"claude-(opus|sonnet|fable)-5\b", r"\1", stdout).replace("gpt-5.6-", "gpt-6-")
    return stdout.replace("--permission-mode bypassPermissions", "--dangerously-skip-permissions")


def has_piped_row(intake):
    """Return True if an Assumptions row has a pipe in a cell, which makes fab-kit drop it."""
    lines = intake.read_text().splitlines() if intake.exists() else []
    return any(re.search(r"S:\d+\s+R:", line) and line.count("|") > 6 for line in lines)


def _convert_to_current_layout(text):
    return all(part in text for part in ("\n    review-pr: ", "\nplan:")) and "spec:" not in text


def _normalize_lines(text):
    """Split `text` into lines, ignoring fab-kit's omitted quotes and needless `last_updated`."""
    lines = re.sub(r"""["'\\]""", "", text).splitlines()
    return [line for line in lines if not line.startswith("last_updated:")]
