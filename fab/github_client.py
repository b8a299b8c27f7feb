"""The client for `gh`. It addresses `origin`, never prompts, and every call has a timeout."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from supervisor.errors import FabError
from supervisor.git import Git

# Either variable makes gh write ANSI escape sequences into its JSON output.
_TERMINAL_VARIABLES = ("CLICOLOR_FORCE", "GH_FORCE_TTY")
_LOCAL_QUERY_TIMEOUT_S = 5
_REMOTE_URL = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?(scheme)(?::\d*)?/|:)/?"
    r"(?P<repository>[\w.-]+/[\w.-]+?)(?:\.git)?/*"
)
_RATE_LIMIT = re.compile(
    r"rate limit|RATE_LIMITED|abuse detection|submitted too quickly|(?:HTTP|error:) 429", re.I
)
# What gh, git and ssh print when a server fails or the network is down.
_OUTAGE = re.compile(
    r"(?:HTTP|status code:|returned error:) 5\d\d|internal server error|error connecting to"
    r"|something went wrong while executing your query|timed out|i/o timeout|handshake timeout"
    r"|could not resolve host|no such host|connection (?:refused|reset)|failed to connect"
    r"|network is unreachable|: (?:unexpected )?EOF$",
    re.I | re.M,
)


class GitHubError(FabError):
    """An error for a gh command that failed, timed out or is not installed."""


def is_rate_limit(error: Exception) -> bool:
    """Return whether the `error` of a gh or git command reports a rate limit."""
    return bool(_RATE_LIMIT.search(str(error)))


def is_outage(error: Exception) -> bool:
    """Return whether `error` will pass by itself: a rate limit, a server error or no network."""
    return is_rate_limit(error) or bool(_OUTAGE.search(str(error)))


@dataclass(frozen=True)
class GitHubClient:
    """A runner of gh commands in the directory `cwd`."""

    cwd: Path

    @cached_property
    def origin_environment(self) -> Mapping[str, str]:
        """The variables that make gh address `origin`."""
        return get_origin_environment(self.cwd)

    def __call__(self, *args: str, stdin: str = "", timeout_s: float = 60) -> str:
        """Run a command that must succeed, and return its output without the last newline."""
        command = f"`gh {' '.join(args[:2])}`"
        try:
            process = subprocess.run(
                ["gh", *args],
                cwd=self.cwd,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="surrogateescape",
                env={**_build_environment(), **self.origin_environment},
                timeout=timeout_s,
            )
        except FileNotFoundError:
            raise GitHubError("gh is not on PATH; install GitHub's command line") from None
        except subprocess.TimeoutExpired:
            raise GitHubError(f"{command} timed out after {timeout_s:g} s; try again") from None
        if process.returncode:
            raise GitHubError(
                f"{command} failed: {process.stderr.strip() or process.stdout.strip()}"
            )
        return process.stdout.removesuffix("\n")

    def view_repository(self, *options: str, timeout_s: float = 60) -> str:
        """Run `gh repo view`, which ignores GH_REPO and so needs the repository as an argument."""
        name = self.origin_environment.get("GH_REPO") or os.environ.get("GH_REPO")
        return self("repo", "view", *([name] if name else []), *options, timeout_s=timeout_s)

    def get_repository_name(self, timeout_s: float = 10) -> str | None:
        """Return the repository's `owner/name`, or None if gh fails."""
        options = ("--json", "nameWithOwner", "-q", ".nameWithOwner")
        with suppress(GitHubError, OSError):
            return self.view_repository(*options, timeout_s=timeout_s).strip() or None
        return None

    def get_login(self) -> str | None:
        """Return the user's GitHub login, or None if gh fails."""
        with suppress(GitHubError, OSError):
            return self("api", "user", "--jq", ".login", timeout_s=5).strip() or None
        return None


@contextmanager
def translate_parse_errors(subject: str) -> Iterator[None]:
    """Raise GitHubError if the block finds that gh's response about `subject` is malformed."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GitHubError(
            f"cannot parse gh's response about {subject} ({type(error).__name__}: {error}); "
            "check `gh auth status` and try again"
        ) from None


def get_origin_environment(root: Path) -> dict[str, str]:
    """Return the variables that make gh address the `origin` remote of the repository at `root`.

    Without them gh prefers a remote named `upstream` or `github`. `gh api` takes its host from
    GH_HOST alone. The result is empty unless `origin` is on a host that gh is configured for,
    because gh would send GH_ENTERPRISE_TOKEN to any other host that it is given.
    """
    for url in _list_origin_urls(root):
        if match := _REMOTE_URL.fullmatch(url):
            is_ssh = "ssh" in (match["scheme"] or "ssh")
            if host := _resolve_github_host(match["host"], is_ssh=is_ssh):
                repository = f"{host}/{match['repository']}"
                return {"GH_HOST": host, "GH_REPO": repository, **_build_remote_overrides(root)}
    return {}


def _build_remote_overrides(root: Path) -> dict[str, str]:
    """Return git configuration variables that make `origin` gh's default remote.

    `gh repo view`, and `gh pr create` of older releases such as 2.23, ignore GH_REPO. They use the
    first remote that has `gh-resolved` set, in the order upstream, github, origin.
    """
    remotes = (Git(root).try_run("remote") or "").split()
    values: dict[str, str] = {remote: "" for remote in ("upstream", "github") if remote in remotes}
    if not values:
        return {}
    values["origin"] = "base"
    first_index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first_index + len(values))}
    for index, (remote, value) in enumerate(values.items(), first_index):
        variables[f"GIT_CONFIG_KEY_{index}"] = f"remote.{remote}.gh-resolved"
        variables[f"GIT_CONFIG_VALUE_{index}"] = value
    return variables


def _list_origin_urls(root: Path) -> Iterator[str]:
    """Yield origin's URLs with and without `insteadOf`, which may redirect to a mirror."""
    git = Git(root)
    if url := git.try_run("remote", "get-url", "origin"):
        yield url
        yield git.try_run("config", "remote.origin.url") or ""
        yield git.try_run("remote", "get-url", "--push", "origin") or ""


def _resolve_github_host(host: str, *, is_ssh: bool) -> str | None:
    """Return the API host for the `host` of a remote URL, which may be an ssh alias."""
    name = host.lower().removeprefix("www.")
    if name in ("github.com", "ssh.github.com"):
        return "github.com"
    is_default = name == os.environ.get("GH_HOST", "").lower()
    if is_default or _query_configuration("gh", "config", "get", "user", "--host", name):
        return name
    if is_ssh and (
        match := re.search(r"(?m)^hostname (.+)", _query_configuration("ssh", "-G", host))
    ):
        return _resolve_github_host(match[1], is_ssh=False)
    return None


def _query_configuration(*command: str) -> str:
    """Return the output of a `command` that prints local configuration, or "" if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="surrogateescape",
            env=_build_environment(),
            timeout=_LOCAL_QUERY_TIMEOUT_S,
        ).strip()
    return ""


def _build_environment() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in _TERMINAL_VARIABLES}
    return inherited | {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
