"""Every command that the kit or the manual shows is one that fab accepts."""

from pathlib import Path

import pytest

from tests.support.documented_commands import (
    collect_parse_errors,
    find_documented_commands,
    get_parse_error,
)

ROOT = Path(__file__).parents[2]


def test_every_command_in_the_kit_and_the_docs_parses():
    pages = [ROOT / "README.md", *ROOT.glob("kit/**/*.md"), *ROOT.glob("docs/**/*.md")]
    count, errors = collect_parse_errors(sorted(pages), ROOT)
    assert count > 300
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize(
    "markdown",
    [
        "`fab nonsense`",
        "`fab status finnish <id> apply`",
        "`fab status finish <id>`",
        "`fab score <id> --gate`",
        "`fab score <id> extra`",
        "`fab sync [--shim | --nope]`",
        '`cat "$(fab kit-paths)/VERSION"`',
        "`fab doctor && fab synk`",
        "```sh\nfab score\n```",
        "```sh\nFAB_AGENTS=claude fab sync \\\n    --nope  # why\n```",
        "```console\n$ fab synk\n```",
    ],
)
def test_invalid_command_is_reported(markdown):
    assert any(map(get_parse_error, find_documented_commands(markdown)))


@pytest.mark.parametrize(
    "markdown",
    [
        "`fab status finish`",
        "`fab status finish <id> apply [<driver>]`",
        "`fab change list|switch`",
        "`fab <command> --help`",
        '`fab status set-summary $id "<a | b>" 2>/dev/null`',
        "```console\n$ fab doctor | head\nfab is fine\n```",
    ],
)
def test_valid_command_is_accepted(markdown):
    assert [
        get_parse_error(documented_command)
        for documented_command in find_documented_commands(markdown)
    ] == [None]
