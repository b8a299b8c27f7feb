import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from supervisor.errors import BadFileError
from supervisor.storage import yaml
from supervisor.storage.yaml.edit import rewrite_document

special_texts = st.sampled_from(
    ["1e10", "0123", "true", "null", "a: b", "- x", "#", "", " ", "a\nb\n", "<<"]
)
texts = special_texts | st.text(max_size=12) | st.text("ab \n\t:#-'\"é", max_size=8)
keys = st.sampled_from("abcd") | special_texts
scalars = st.none() | st.booleans() | st.integers() | st.sampled_from([0.0, 4.5]) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)
)
documents = st.dictionaries(keys, values, min_size=1, max_size=4)


@given(documents)
def test_dumped_document_round_trips_with_both_parsers(document):
    text = yaml.dump_document(document)
    assert yaml.load_document(text, "f") == document
    assert YAML(typ="safe", pure=True).load(text) == document


@given(documents, documents, st.sampled_from([2, 4]))
def test_any_document_can_be_rewritten_into_any_other(old, new, indent):
    text = "# top\n" + yaml.dump_document(old, indent) + "# bottom\n"
    changed = rewrite_document(text, new, "f")
    assert yaml.load_document(changed, "f") == new
    assert changed.startswith("# top\n")
    assert changed.endswith("# bottom\n")


def test_rewrite_touches_only_the_changed_lines():
    text = "é: 'x'  # kept\nb:\n  c: 1 # one\n  # about d\n  d: {e: 1}\n\nl:\n- p\nz: 0.0\n"
    desired = {"é": "x", "b": {"c": 2, "n": [1], "d": {"e": 2}}, "l": ["p", "q"], "z": 0.0}
    assert rewrite_document(text, desired, "f") == (
        "é: 'x'  # kept\nb:\n  c: 2 # one\n  n:\n    - 1\n  # about d\n  d: {e: 2}\n\n"
        "l:\n- p\n- q\nz: 0.0\n"
    ).replace("  n:", '  "n":')


def test_edit_that_would_change_an_alias_is_rejected():
    with pytest.raises(BadFileError, match="by hand"):
        rewrite_document("a: &x {k: 1}\nb: *x\n", {"a": {"k": 2}, "b": {"k": 1}}, "f")


@pytest.mark.parametrize("word", ["1e10", "0123", "true", "null", "0x1f"])
def test_ids_stay_text(word):
    assert yaml.load_document(f"id: {word}\nids: [{word}]", "f", {"id", "ids"}) == {
        "id": word,
        "ids": [word],
    }


def test_a_bare_colon_inside_brackets_is_text():
    text = "a: [npm run test:unit]\nb: {model: qwen3:8b}  # kept\nc: 1\n"
    original = yaml.load_document(text, "f")
    assert original == {"a": ["npm run test:unit"], "b": {"model": "qwen3:8b"}, "c": 1}
    assert rewrite_document(text, original | {"c": 2}, "f") == text.replace("c: 1", "c: 2")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n<<<<<<< HEAD\nb: 2\n=======\nb: 3\n>>>>>>> x\n", "f:2: holds merge-conflict"),
        ("a:\n\tb: 1\n", "f:2: is indented with a tab"),
        ("a: 1\na: 2\n", 'f:2: the key "a" appears twice'),
        ("a: [1\n", "f:2: is not valid YAML"),
        ("a: \0", "control characters"),
        ("a: 1\n---\nb: 2\n", "f:3: a second YAML document"),
        ("[" * 100_000, "limit of 100 levels"),
        (ALIAS_BOMB, "limit of 500,000 values"),
    ],
    ids=range(8),
)
def test_invalid_text_is_reported_with_its_line(text, message):
    with pytest.raises(BadFileError, match=message):
        yaml.load_document(text, "f")
