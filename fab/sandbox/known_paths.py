"""The paths of agents, package caches and credentials, relative to the home directory."""

from collections.abc import Mapping
from typing import NamedTuple


class ToolDirectory(NamedTuple):
    """A directory that `program` writes. The environment `variable` overrides `path`.

    `protected` are entries that stay read-only, since they affect the user's later sessions.
    `defaults` has the content for those that must exist to be protected.
    """

    program: str
    path: str
    variable: str = ""
    protected: str = ""
    defaults: Mapping[str, str] = {}


class Credentials(NamedTuple):
    """The `paths` and `variables` of one service. A worker gets them if an `enabled_by` is set."""

    paths: str
    variables: str = ""
    enabled_by: str = ""


AGENT_DIRECTORIES = (
    ToolDirectory(
        "claude",
        ".claude",
        "CLAUDE_CONFIG_DIR",
        "settings.local.json CLAUDE.md hooks agents commands skills rules plugins local",
        {"settings.json": "{}\n"},
    ),
    ToolDirectory(
        "codex",
        ".codex",
        "CODEX_HOME",
        "AGENTS.md hooks rules prompts",
        {"config.toml": "", "hooks.json": '{"hooks": {}}\n'},
    ),
    ToolDirectory(
        "gemini",
        ".gemini",
        "",
        "GEMINI.md hooks commands extensions policies skills .env",
        {"settings.json": "{}\n"},
    ),
    ToolDirectory("kimi", ".kimi-code", "", "config.toml mcp.json"),
    ToolDirectory("opencode", ".local/share/opencode"),
    ToolDirectory("opencode", ".local/state/opencode"),
)
AGENT_STATE_FILES = (".claude.json",)

CACHE_DIRECTORIES = (
    ToolDirectory("sh", ".cache", "XDG_CACHE_HOME"),
    ToolDirectory("uv", ".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"),
    ToolDirectory("npm", ".npm", "npm_config_cache"),
    ToolDirectory("pnpm", ".local/share/pnpm/store"),
    ToolDirectory("yarn", ".yarn/berry"),
    ToolDirectory("bun", ".bun/install/cache", "BUN_INSTALL_CACHE_DIR"),
    ToolDirectory("cargo", ".cargo", "CARGO_HOME", "bin env config config.toml"),
    ToolDirectory("rustup", ".rustup", "RUSTUP_HOME", "settings.toml"),
    ToolDirectory("go", "go/pkg"),
    ToolDirectory("java", ".m2", "", "settings.xml"),
    ToolDirectory("java", ".gradle", "GRADLE_USER_HOME", "gradle.properties init.d"),
    ToolDirectory("dotnet", ".nuget/packages", "NUGET_PACKAGES"),
    ToolDirectory("dotnet", ".dotnet", "", "tools"),
    ToolDirectory("bundle", ".bundle/cache"),
)
# Each of these names a further cache, if it is set.
CACHE_VARIABLES = (
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "POETRY_CACHE_DIR", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER"),
    *("GOCACHE", "GOMODCACHE", "CCACHE_DIR", "SCCACHE_DIR"),
)

# The tokens of `fab web` for every repository. No variable moves it, since a run must hide it from
# its workers whatever environment a server was started in.
SECRETS_DIRECTORY = ".local/state/fab/secrets"

# A path that starts with `$` is the value of that variable.
CREDENTIALS = (
    Credentials(".ssh $SSH_AUTH_SOCK", "SSH_AUTH_SOCK"),
    Credentials(
        ".config/gh $XDG_CONFIG_HOME/gh $GH_CONFIG_DIR",
        "GH_TOKEN GITHUB_TOKEN GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN",
    ),
    Credentials(".git-credentials .config/git/credentials .cache/git/credential"),
    Credentials(
        ".aws $AWS_SHARED_CREDENTIALS_FILE",
        "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN",
        "CLAUDE_CODE_USE_BEDROCK",
    ),
    Credentials(
        ".config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "CLAUDE_CODE_USE_VERTEX GOOGLE_GENAI_USE_VERTEXAI",
    ),
    Credentials(".azure $AZURE_CONFIG_DIR", "AZURE_CLIENT_SECRET", "CLAUDE_CODE_USE_FOUNDRY"),
    Credentials(SECRETS_DIRECTORY),
    Credentials(".kube"),
    Credentials(".docker/config.json"),
    Credentials(".gnupg"),
    Credentials(".netrc"),
    Credentials(".pypirc"),
)
