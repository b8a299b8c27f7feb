import pytest

from fab.lessons.fingerprint import compute_fingerprint, normalize_error
from fab.lessons.redaction import redact_secrets


def get_fingerprint(output, command="pytest"):
    return compute_fingerprint(command, normalize_error(output))


def test_a_fingerprint_ignores_only_volatile_text():
    first = "a.py . [ 50%]\n/w/one/a.py:12: KeyError: 'id' at 0x7f3a\n=== 1 failed in 0.31s ==="
    second = "\x1b[31m/x/a.py:98: KeyError: 'id' at 0xbeef\x1b[0m\n== 1 failed, 9 passed in 2s =="
    assert get_fingerprint(first) == get_fingerprint(second)
    assert get_fingerprint(first) != get_fingerprint(first.replace("'id'", "'name'"))
    assert get_fingerprint(first) != get_fingerprint(first, "make test")


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DB_PASSWORD={} was refused", "hunter"),
        ('{{"api_key": "{}"}}', "two words"),
        ("postgres://app:{}@db/main", "swordfish"),
        ("Authorization: Bearer {}", "abcdefghij"),
        ("ran with --token {}", "opensesame"),
        ("set the password to {}.", "hunter2"),
        ("used {}", "AKIA" + "Q" * 16),
        ("used {}", "x9Kq2mZ7" * 4),
    ],
)
def test_a_secret_is_removed_from_a_log_and_from_its_summary(template, secret):
    log = template.format(secret)
    assert secret not in redact_secrets(log)
    assert redact_secrets(f"Replaced {secret} here", log) == "Replaced [redacted] here"


def test_environment_secrets_are_removed_and_prose_is_kept(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "plainvalue")
    prose = "Refresh the token before tests/test_password_reset.py runs"
    assert redact_secrets(f"{prose} plainvalue") == f"{prose} [redacted]"
