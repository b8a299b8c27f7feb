"""Classifying a path by the naming conventions of common languages and tools."""

import re

_TEST_DIRECTORY = re.compile(
    r"(^|/)(t|e2e|specs?|testdata|cypress|__(tests?|mocks|snapshots|fixtures)__"
    r"|([^/]*[-_.])?tests?|tests?[-_][^/]*|(?-i:[^/]*[a-z]Tests?)|(unit)?tests?(uite)?)/",
    re.I,
)
_TEST_FILE = re.compile(
    r"(tests?|spec|conftest)(\.[^/]*)?|test[-_][^/]*|[^/]*[-_.](tests?|spec|unittest|cy|e2e)\.[^/]*"
    r"|[^/]*\.(bats|feature|snap|golden|t|tftest\.hcl)|[^/]*[-_]test"
    r"|(?-i:[^/]+(Tests?|TestCase|Spec|[a-z]IT)\.\w+|Test[A-Z][^/]*|[^/]*_SUITE\.erl)",
    re.I,
)
_NON_TEST_DIRECTORIES = ("docs/", "doc/", "requirements/")
_DOCUMENT = re.compile(r"\.(md|mdx|markdown|rst|adoc)$", re.I)
_CI_CONFIG = re.compile(
    r"(^|/)(\.github/(workflows|actions)/|\.(ci|circleci|buildkite|woodpecker|gitlab/ci|husky)/"
    r"|\.(gitea|forgejo)/workflows/|Jenkinsfile|(\.gitlab-ci|\.travis|\.drone|\.cirrus|\.?appveyor"
    r"|\.woodpecker|azure-pipelines|bitbucket-pipelines|cloudbuild|buildspec)[^/]*\.ya?ml$)|^ci/"
)
_LINT_CONFIG = re.compile(
    r"\.?(eslint|prettier|stylelint|oxlint|markdownlint)(rc|ignore|\.config).*|\.?pylintrc|\.flake8"
    r"|\.?(ruff|clippy|rustfmt|mypy|biome|golangci|rubocop|swiftlint|detekt|checkstyle|phpstan"
    r"|pyrightconfig|pre-commit-config|lefthook)\.(toml|ini|jsonc?|ya?ml|xml|neon).*"
    r"|\.clang-tidy|\.shellcheckrc|\.yamllint.*|tsconfig.*\.json"
)
_TEST_CONFIG = re.compile(
    r"\.?(pytest|tox)\.(ini|toml)|(conftest|noxfile)\.py|\.(coveragerc|rspec|nycrc|c8rc|mocharc).*"
    r"|(jest|vitest|karma|playwright|cypress|ava|wdio)\.(conf|config|setup|workspace)\..*"
    r"|phpunit\.xml.*|\.?codecov\.ya?ml|nextest\.toml|.*\.runsettings"
)
# These also hold dependencies and build steps, so only some of their lines configure checks.
_BUILD_FILE = re.compile(
    r"pyproject\.toml|setup\.cfg|(package|composer|deno)\.jsonc?|Cargo\.toml|pom\.xml|mix\.exs"
    r"|(GNU)?[Mm]akefile|[Jj]ustfile|Rakefile|Taskfile\.ya?ml|CMakeLists\.txt|meson\.build"
    r"|build\.(gradle(\.kts)?|sbt)|BUILD(\.bazel)?|vite\.config\..*|.*\.mk"
)


def is_test_path(path: str) -> bool:
    """Return whether `path` is a test, or a fixture or helper in a test directory."""
    name = path.rpartition("/")[2]
    if _CI_CONFIG.search(path) or path.startswith(_NON_TEST_DIRECTORIES) or "fab/changes/" in path:
        return False
    if is_document(path):
        return bool(_TEST_DIRECTORY.search(path)) and not re.search(r"(^|/)specs?/|README", path)
    return bool(_TEST_DIRECTORY.search(path) or _TEST_FILE.fullmatch(name))


def is_document(path: str) -> bool:
    """Return whether `path` is prose, in which a skip or `|| true` has no effect."""
    return bool(_DOCUMENT.search(path))


def is_build_file(path: str) -> bool:
    """Return whether `path` is a manifest or build file, which may configure checks."""
    return bool(_BUILD_FILE.fullmatch(path.rpartition("/")[2]))


def get_config_kind(path: str) -> str:
    """Return "CI", "lint" or "test" for a file that only configures such checks, or else ""."""
    name = path.rpartition("/")[2]
    if _CI_CONFIG.search(path):
        return "CI"
    return "lint" if _LINT_CONFIG.fullmatch(name) else "test" * bool(_TEST_CONFIG.fullmatch(name))
