import pytest

from fab.agents.providers import get_provider, list_providers
from fab.agents.roles import resolve_profile
from fab.config.cascade import load_config
from fab.project import Project
from supervisor.errors import FabError


@pytest.fixture
def create_config(current_repo):
    def write_and_load_config(**sections):
        current_repo.write_config(**sections)
        return load_config(Project(current_repo.root))

    return write_and_load_config


def resolve_settings(config, name, **overrides):
    profile = resolve_profile(config, name, **overrides)
    return profile.provider.name, profile.model, profile.effort


def test_stages_map_to_roles_and_roles_to_provider_keys(create_config):
    config = create_config(agent={"session": "agy", "workers": "codex"})
    assert resolve_settings(config, "intake") == ("agy", "gemini-3.1-pro-high", "")
    assert resolve_settings(config, "operator") == ("agy", "gemini-3.1-pro-high", "")
    assert resolve_settings(config, "apply") == ("codex", "gpt-6-sol", "xhigh")
    assert resolve_settings(config, "review-pr") == resolve_settings(config, "doing")
    assert resolve_settings(config, "hydrate") == ("codex", "gpt-6-sol", "high")
    assert resolve_settings(config, "ship") == ("codex", "gpt-6-luna", "low")


def test_each_field_comes_from_the_most_specific_key(create_config):
    config = create_config(
        agent={
            "profiles": {
                "review": {"provider": "mine", "model": "pinned"},
                "default": {"effort": "x"},
            }
        },
        providers={"mine": {"headless_command": "m", "profiles": {"default": {"effort": "low"}}}},
    )
    assert resolve_settings(config, "review") == ("mine", "pinned", "low")
    assert resolve_settings(config, "review", provider="codex") == ("codex", "pinned", "xhigh")
    assert resolve_settings(config, "review", model="", effort="max") == ("mine", "", "max")
    assert resolve_settings(config, "apply") == ("claude", "opus", "high")
    assert resolve_settings(config, "apply", provider="kimi") == ("kimi", "", "")


def test_old_spellings_are_read(create_config):
    config = create_config(
        agent={
            "tiers": {"review": {"provider": "old"}, "fast": {"model": "lost"}},
            "profiles": {"fast": {"effort": "max"}},
        },
        providers={"old": {"session_command": "tui", "dispatch_command": "batch", "model": "flat"}},
    )
    assert resolve_settings(config, "review") == ("old", "flat", "")
    assert resolve_settings(config, "fast") == ("claude", "sonnet", "max")
    old = get_provider(config, "old")
    assert (old.interactive_command, old.headless_command) == ("tui", "batch")


def test_a_built_in_provider_is_changed_field_by_field(create_config):
    config = create_config(
        providers={"claude": {"native": False, "max_workers": 2, "fallback": "kimi"}}
    )
    claude = get_provider(config, "claude")
    assert (claude.native, claude.max_workers, claude.fallback) == (False, 2, "kimi")
    assert claude.headless_command.startswith("claude -p")
    assert [item.name for item in list_providers(config)] == [
        "agy",
        "claude",
        "codex",
        "gemini",
        "kimi",
    ]


def test_a_mistyped_provider_is_named_with_its_line(create_config):
    with pytest.raises(FabError, match=r'config.yaml:2: unknown provider "codx".*mean "codex"'):
        resolve_profile(create_config(agent={"workers": "codx"}), "apply")


def test_error_for_an_unknown_stage_lists_stages_and_roles(create_config):
    with pytest.raises(FabError, match=r'review-pr.*operator.*did you mean "apply"'):
        resolve_profile(create_config(), "aply")
