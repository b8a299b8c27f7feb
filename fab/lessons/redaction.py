"""Removing likely secrets from text that leaves its change. False positives are accepted."""

import os
import re

from fab.integrity.secret_scan import may_contain_secret
from supervisor.text import strip_control_characters

_PLACEHOLDER = "[redacted]"
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|[_-]pwd|[_-]pass|secret|token|credentials?|cookie|authorization"
    r"|(?:api|access|private)key|[_-]key|api key)"
)
_VALUE = r"""(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`|([^\s"'`]*[^\s"'`.,;)]))"""
_SECRET_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z))",
        r"://[^\s/:@]*:([^\s/]+)@",
        r"\b(?:bearer|basic) +([\w.~+/=-]{8,})",
        rf"""{_SECRET_NAME}["']?[ \t]*(?::=|=>|[:=](?![:=]))[ \t]*{_VALUE}""",
        rf"--[\w-]{{0,30}}{_SECRET_NAME} +{_VALUE}",
        rf"{_SECRET_NAME}`? +(?:(?:is|was|to) +)?(?=[\"'`]|\S{{0,40}}\d){_VALUE}",
        r"\b((?:sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|npm|hf)[_-][\w-]{16,})",
    )
]
_SECRET_VARIABLE = re.compile(rf"{_SECRET_NAME}(?![a-z])", re.I)
_TOKEN = re.compile(r"[\w+/=-]{20,}")
_MIN_VARIABLE_LENGTH = 6
# A shorter value is replaced only as a whole word.
_MIN_SUBSTRING_LENGTH = 6


def redact_secrets(text: str, log: str = "") -> str:
    """Replace each secret in `text` that `text`, `log` or the environment identifies."""
    text = strip_control_characters(text)
    secrets = _find_secrets(text) | _find_secrets(strip_control_characters(log))
    secrets.update(
        value
        for name, value in os.environ.items()
        if len(value) >= _MIN_VARIABLE_LENGTH and _SECRET_VARIABLE.search(name)
    )
    for secret in sorted(secrets - {_PLACEHOLDER}, key=len, reverse=True):
        if len(secret) >= _MIN_SUBSTRING_LENGTH:
            text = text.replace(secret, _PLACEHOLDER)
        else:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _PLACEHOLDER, text)
    return text


def _find_secrets(text: str) -> set[str]:
    matches = (match for pattern in _SECRET_PATTERNS for match in pattern.finditer(text))
    values = {value for match in matches for value in match.groups() if value}
    return values | {token for token in _TOKEN.findall(text) if may_contain_secret(token)}
