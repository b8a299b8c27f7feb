import json
from itertools import product
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from fab.config.json_schema import build_json_schema
from fab.config.nested_dict import build_nested, iterate_leaves
from fab.config.registry import FIELDS
from fab.config.validation import InvalidValue, ValidatedTier
from supervisor.storage import yaml

PUBLISHED_PATH = Path(__file__).parents[2] / "docs/schemas/config.json"
PLACEHOLDERS = {"<name>": "custom", "<role>": "review", "<stage>": "review-pr"}
VALUES = [
    *(None, "", [], {}, True, False, "Yes", "OFF", "maybe", "text", "pane", " Merge-Auto "),
    *(-1, 0, 1, 500, 1.5, "-1", "0", "007", "1.5", "4x"),
    *(["a", 1, None], [["a"]], [{"a": "b"}], {"unknown": "x"}, {"unknown": None}),
]
OTHER_KEYS = [
    *("agent.tiers", "agent.tiers.fast.model", "agent.profiles.unknown.model", "agent.unknown"),
    *("providers.p.session_command", "providers.p.dispatch_command", "providers.p.model"),
    *("providers.p.effort", "hosts.h.model", "hosts.h.slurm.partition", "stage_hooks.unknown"),
    *("unknown", "dispatch_command"),
]


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(build_json_schema())


def is_accepted_by_registry(document):
    text = json.dumps(document)
    values = yaml.load_mapping(text, "config.yaml")
    tier = ValidatedTier(
        values, lambda: yaml.load_document(text, "config.yaml", values), is_user_tier=False
    )
    leaves = iterate_leaves(tier.values)
    return not tier.ignored and not any(isinstance(leaf, InvalidValue) for _, leaf in leaves)


def get_example_path(field):
    return tuple(PLACEHOLDERS.get(part, part) for part in field.path)


def test_published_schema_is_current_and_well_formed():
    published = json.loads(PUBLISHED_PATH.read_text(encoding="utf-8"))
    assert published == build_json_schema(), "run `python docs/generate.py`"
    Draft202012Validator.check_schema(published)


def test_schema_accepts_every_default_and_example(validator):
    for field in FIELDS:
        for value in (field.default, field.example):
            validator.validate(build_nested(get_example_path(field), value))


def test_schema_and_registry_agree_on_every_key_and_value(validator):
    paths = {
        get_example_path(field)[: depth + 1] for field in FIELDS for depth in range(len(field.path))
    }
    paths |= {tuple(key.split(".")) for key in OTHER_KEYS}
    documents = [build_nested(path, value) for path, value in product(sorted(paths), VALUES)]
    expected = list(map(is_accepted_by_registry, documents))
    assert set(expected) == {True, False}
    mismatches = [
        (document, is_accepted)
        for document, is_accepted in zip(documents, expected, strict=True)
        if validator.is_valid(document) != is_accepted
    ]
    assert mismatches == []
