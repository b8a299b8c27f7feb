"""Secrets in prose that fab commits, pushes or posts. Functions block."""

from fab.config.cascade import Config
from fab.integrity.copied_secrets import is_committed, list_copy_sources, read_copied_values
from fab.integrity.secret_scan import scan_text
from fab.project import Project
from supervisor.git import Git

# It needs no quoting in YAML, JSON or Markdown.
PLACEHOLDER = "REDACTED"


class TextScanner:
    """A finder of the scanner's secrets and of `run.copy` values, unless HEAD already has them."""

    def __init__(self, project: Project, config: Config) -> None:
        self._git = Git(project.checkout.top_level)
        self._copied_values = read_copied_values(list_copy_sources(project.checkout, config))

    def locate_secrets(self, name: str, text: str) -> list[str]:
        """Return the line and the kind of each secret in `text`, which is reported as `name`."""
        return [
            f"{name}:{text.count('\n', 0, text.index(value)) + 1} ({kind})"
            for value, kind in self._find_values(text).items()
        ]

    def redact_secrets(self, text: str) -> str:
        """Return `text` with a placeholder for each secret."""
        for value in sorted(self._find_values(text), key=len, reverse=True):
            text = text.replace(value, PLACEHOLDER)
        return text

    def _find_values(self, text: str) -> dict[str, str]:
        lines = text.split("\n")
        # The scanner reports an encoded secret in its decoded form.
        kinds = {
            each.value if each.value in text else lines[each.line_number - 1]: each.rule
            for each in scan_text(lines)
        }
        kinds |= {value: kind for value, kind in self._copied_values.items() if value in text}
        return {v: kind for v, kind in kinds.items() if not is_committed(self._git, "HEAD", v)}
