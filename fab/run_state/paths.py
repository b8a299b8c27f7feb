"""The files that all runs of a repository share, for readers that need no run state."""

from pathlib import Path

from fab.project import Project
from supervisor.rate_limits import RateLimitStore


def get_metrics_path(project: Project) -> Path:
    """Return the file that has one line for each attempt."""
    return project.run_dir / "metrics.jsonl"


def get_answers_dir(project: Project) -> Path:
    """Return the directory that has the answers of `project`."""
    return project.run_dir / "answers"


def get_approvals_dir(project: Project) -> Path:
    """Return the directory that has the approvals of `project`."""
    return project.run_dir / "approvals"


def open_rate_limits(project: Project) -> RateLimitStore:
    """Return the store of the providers' rate limits."""
    return RateLimitStore(project.run_dir / "holds")
