from fnmatch import fnmatchcase
from functools import cache
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fab.change.globs import compile_glob, expand_braces, find_common_path

NAMES = ["".join(chars) for size in (1, 2) for chars in product("abx", repeat=size)]
PATHS = ["/".join(names) for depth in (1, 2) for names in product(NAMES, repeat=depth)]
PATHS += map("/".join, product("abx", repeat=3))

piece = st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[a-c]"])
name = st.one_of(st.just("**"), st.lists(piece, min_size=1, max_size=2).map("".join))
globs = st.lists(name, min_size=1, max_size=3).map("/".join)


def match_reference(pattern, path):
    """Match `path` with an independent implementation that uses the standard library."""

    def match_segments(pattern_segments, names):
        if not pattern_segments or not names:
            return pattern_segments == names
        if pattern_segments[0] == "**":
            last = len(pattern_segments) == 1
            return (
                last
                or match_segments(pattern_segments[1:], names)
                or match_segments(pattern_segments, names[1:])
            )
        return fnmatchcase(names[0], pattern_segments[0]) and match_segments(
            pattern_segments[1:], names[1:]
        )

    return match_segments(pattern.split("/"), path.split("/"))


@cache
def list_matching_paths(pattern):
    return {path for path in PATHS if match_reference(pattern, path)}


@given(globs)
def test_glob_matching_agrees_with_reference_matcher(pattern):
    assert set(filter(compile_glob(pattern).matches_path, PATHS)) == list_matching_paths(pattern)


@settings(max_examples=400)
@given(globs, globs, st.lists(globs, max_size=2).map(tuple))
def test_common_path_is_found_whenever_brute_force_finds_one(a, b, excluded):
    common_path = find_common_path(a, b, excluded)
    if common_path is None:
        assert not (list_matching_paths(a) & list_matching_paths(b)).difference(
            *map(list_matching_paths, excluded)
        )
    else:
        assert (
            match_reference(a, common_path)
            and match_reference(b, common_path)
            and compile_glob(a).may_intersect(compile_glob(b))
        )
        assert not any(match_reference(pattern, common_path) for pattern in excluded)


@pytest.mark.parametrize(
    ("a", "b", "path"),
    [
        ("src/**/*.py", "**/auth/*", "src/auth/.py"),
        ("**/*.py", "**/*.md", None),
        ("*.py", "src/*.py", None),
        ("src/**", "src", None),
        ("a/.*", "a/*.", "a/.x."),
        ("[0-4]", "[!0-3]", "4"),
        ("*a" * 12 + "b", "*a" * 12 + "c", None),
    ],
)
def test_common_path_examples(a, b, path):
    assert find_common_path(a, b) == path


def test_braces_nest_and_are_limited():
    assert sorted(expand_braces("{a,b{c,d}}.{x}")) == ["a.{x}", "bc.{x}", "bd.{x}"]
    with pytest.raises(ValueError, match="limit"):
        expand_braces("{a,b}" * 40)
