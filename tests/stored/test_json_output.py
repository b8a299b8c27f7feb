"""Each `--json` output keeps every key of the released output, with the same JSON type."""

import json

import pytest

from tests.stored.json_commands import run_json_commands
from tests.stored.support import SAMPLE_DIRECTORY

pytestmark = pytest.mark.slow

JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
JSON_TYPES |= {list: "array", dict: "object", type(None): "null"}


def find_differences(sample, actual, path):
    """Return the keys of `sample` that `actual` lacks or holds with another type.

    A null in `sample` matches any value. An array element must match some element of `actual`: in
    an event stream, one with the same `event`.
    """
    if sample is None:
        return []
    expected_type, actual_type = JSON_TYPES[type(sample)], JSON_TYPES[type(actual)]
    if expected_type != actual_type:
        return [f"{path}: expected {expected_type}, found {actual_type}"]
    differences = []
    if isinstance(sample, dict):
        for key, value in sample.items():
            if key not in actual:
                differences.append(f"{path}.{key}: missing")
            elif key == "event" and actual[key] != value:
                differences.append(f"{path}.event: expected {value}, found {actual[key]}")
            else:
                differences += find_differences(value, actual[key], f"{path}.{key}")
    elif isinstance(sample, list):
        for index, element in enumerate(sample):
            element_path = f"{path}[{index}]"
            candidates = (find_differences(element, other, element_path) for other in actual)
            differences += min(candidates, key=len, default=[f"{element_path}: missing"])
    return differences


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ([{"event": "a", "count": 2.5, "host": "box", "added": 1}], 0),
        ([{"event": "a", "count": True, "host": None}], 1),
        ([{"event": "b", "count": 1, "host": None}], 1),
        ([{"event": "a"}], 2),
        ([], 1),
    ],
)
def test_the_comparison_allows_only_additions(actual, difference_count):
    sample = [{"event": "a", "count": 1, "host": None}]
    assert len(find_differences(sample, actual, "output")) == difference_count


def test_every_json_command_keeps_the_released_keys_and_types(sandbox):
    outputs = run_json_commands(sandbox)
    samples = {
        path.stem: json.loads(path.read_text())
        for path in (SAMPLE_DIRECTORY / "json_output").iterdir()
    }
    assert samples.keys() == outputs.keys()
    assert all(samples.values())
    differences = [
        difference
        for name, sample in sorted(samples.items())
        for difference in find_differences(sample, outputs[name], name)
    ]
    assert not differences, "\n".join(differences)
