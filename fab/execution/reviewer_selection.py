"""The profiles that review a change: `run.reviewers`, and the rule of another vendor."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from fab.agents.providers import get_executable
from fab.agents.roles import AgentProfile
from fab.config.cascade import Config
from fab.execution.escalation import resolve_named_profile
from fab.execution.worker_pool import list_profiles, list_with_fallback
from fab.stage import Stage
from supervisor import attempt_archive
from supervisor.dispatch_paths import Dispatch
from supervisor.errors import FabError

# The profiles of one reviewer, in order of preference.
type Reviewer = list[AgentProfile]

_VENDOR_PATTERNS = {
    "anthropic": r"\b(claude|opus|sonnet|haiku|fable)\b",
    "openai": r"\b(codex|gpt|o\d)\b",
    "google": r"\b(gemini|agy)\b",
    "moonshot": r"\bkimi\b",
}


def get_vendor(config: Config, provider: str, model: str) -> str:
    """Return the configured vendor of `provider`, or that of `model` or of its program.

    An unknown provider is its own vendor.
    """
    settings = config.get_by_path("providers", provider) or {}
    if vendor := settings.get("vendor"):
        return str(vendor).lower()
    command = settings.get("headless_command") or settings.get("interactive_command") or ""
    for name in (model, PurePath(get_executable(command) or "").name, provider):
        for vendor, pattern in _VENDOR_PATTERNS.items():
            if re.search(pattern, name, re.I):
                return vendor
    return provider


def read_author_vendors(config: Config, dispatch: Dispatch) -> list[str]:
    """Return the vendor of each successful attempt at the apply `dispatch`, oldest first."""
    records = [*attempt_archive.read_archived_records(dispatch).values(), dispatch.load_record()]
    # An attempt that no run has evaluated has no outcome.
    authors = (r.metadata for r in records if r and r.metadata.outcome in ("success", None))
    return [get_vendor(config, each.provider, each.model) for each in authors if each.provider]


def select_reviewers(config: Config, author_vendors: Sequence[str] = ()) -> list[Reviewer]:
    """Return the reviewers. `author_vendors` defaults to the vendor of apply's profile.

    With `run.require_other_vendor`, one reviewer keeps only the profiles of other vendors than
    every author's or, if there is none, than the last author's. Raises FabError if that fails too.
    """
    reviewers = [
        _resolve_reviewer(config, name) for name in dict.fromkeys(config.get("run.reviewers") or ())
    ] or [list_profiles(config, Stage.REVIEW)]
    if not config.get("run.require_other_vendor"):
        return reviewers

    def get_profile_vendor(profile: AgentProfile) -> str:
        return get_vendor(config, profile.provider.name, profile.model)

    apply_profiles = list_profiles(config, Stage.APPLY)
    authors = list(author_vendors) or [get_profile_vendor(apply_profiles[0])]
    # After a fallback has written the change, apply's own provider is another vendor.
    substitute = _resolve_reviewer(config, apply_profiles[0].provider.name)[:1]
    for excluded in (authors, authors[-1:]):
        ranked = sorted(enumerate(reviewers), key=lambda r: get_profile_vendor(r[1][0]) in excluded)
        for index, profiles in (*ranked, (0, substitute)):
            if allowed := [each for each in profiles if get_profile_vendor(each) not in excluded]:
                return [*reviewers[:index], allowed, *reviewers[index + 1 :]]
    raise FabError(
        f"run.require_other_vendor is set, but every reviewer is from {authors[-1]}, like the "
        "author; add a provider of another vendor to run.reviewers"
    )


def _resolve_reviewer(config: Config, name: str) -> Reviewer:
    profile = resolve_named_profile(config, "run.reviewers", name, Stage.REVIEW)
    return list_with_fallback(config, Stage.REVIEW, profile)
