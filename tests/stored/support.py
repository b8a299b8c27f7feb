"""Definitions that the sample generator and the tests share."""

import json
from pathlib import Path

from tests.support.sandbox import wait_until

__all__ = ["SAMPLE_DIRECTORY", "SANDBOX_PLACEHOLDER", "parse_json_lines", "wait_until"]

SAMPLE_DIRECTORY = Path(__file__).with_name("format_1")
# Replaces the sandbox's temporary directory in every sample.
SANDBOX_PLACEHOLDER = "/sandbox"


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
