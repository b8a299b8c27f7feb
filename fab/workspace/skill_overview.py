"""`fab fab-help`: the workflow and the skills, described by their own frontmatter."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from fab import __version__
from fab.change.markdown import extract_front_matter
from fab.workspace import versions
from fab.workspace.skills import read_skills
from supervisor.storage import yaml

_GROUPS = {
    "Start & Navigate": "fab-new fab-draft fab-switch fab-status fab-discuss fab-issue git-branch",
    "Planning": "fab-clarify fab-continue fab-ff fab-fff fab-proceed fab-adopt",
    "Completion": "git-pr git-pr-review fab-archive",
    "Maintenance": "fab-operator fab-dedupe docs-hydrate-memory docs-hydrate-specs "
    "docs-reorg-memory docs-reorg-specs docs-distill-memory",
    "Setup": "fab-setup fab-help",
}
_WORKFLOW = """\
WORKFLOW

  intake ──> apply ──> review ──> hydrate ──> ship ──> review-pr
               ^─ rework ─┘

COMMANDS

  Type a /skill in your agent; in Codex, start it with $ instead."""
_FOOTER = """\
TYPICAL FLOW

  Once:           fab init, then /fab-setup
  One change:     /fab-new <description>, /fab-ff, /git-pr, /fab-archive
  Stage by stage: /fab-new <description>, then /fab-continue for each
  Many at once:   /fab-draft <description> for each, then fab run --all

PACKAGES

  wt (worktrees) and idea (backlog) are used if they are installed. Nothing needs them."""


def render_skill_overview(kit: Path, batch_summaries: Mapping[str, str]) -> Iterator[str]:
    """Yield the overview. `batch_summaries` has the summary of each `fab batch` command."""
    descriptions = {
        name: _read_description(text, kit / f"skills/{name}.md")
        for name, text in read_skills(kit).items()
        if not name.startswith(("_", "internal-"))
    }
    groups = {
        title: {
            f"/{name}": descriptions.pop(name) for name in names.split() if name in descriptions
        }
        for title, names in _GROUPS.items()
    }
    groups["Batch Operations"] = {
        f"fab batch {name}": text for name, text in batch_summaries.items()
    }
    groups["Other"] = {f"/{name}": text for name, text in descriptions.items()}
    yield f"fab {__version__} (kit {versions.read_kit_version(kit)})\n\n{_WORKFLOW}"
    for title, rows in groups.items():
        if rows:
            yield f"\n  {title}"
        for name, text in rows.items():
            yield textwrap.fill(f"    {name:21} {text}", 100, subsequent_indent=" " * 26)
    yield f"\n{_FOOTER}"


def _read_description(text: str, source: Path) -> str:
    return str(yaml.load_mapping(extract_front_matter(text), source).get("description") or "")
