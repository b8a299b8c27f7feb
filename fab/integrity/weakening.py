"""Finding edits that can make checks pass without correct code. Nothing here does I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from fab.integrity.diff import FileDiff
from fab.integrity.path_kinds import get_config_kind, is_build_file, is_document, is_test_path
from fab.integrity.secret_scan import EXEMPTION
from supervisor.text import truncate_line

MAX_WARNINGS = 50
# Longer lines are generated or minified.
_MAX_LINE_LENGTH = 1000
# These are unambiguous in any file, which matters where tests are inside source files.
_SKIP = (
    r"mark\.(skip|xfail)|pytest\.(skip|xfail|importorskip)\b|unittest\.(skip|expectedFailure)"
    r"|\.skipTest\(|\bSkipTest\b|#\[ignore\b|doctest: *\+SKIP|\bGTEST_SKIP\b"
    r"|\b(it|test|describe|suite|context)(\.\w+)?\.(skip|skipIf|only|todo|fixme|failing)\b"
)
_SKIP_IN_TEST = (
    r"@(skip|expectedFailure|Ignore|Disabled)|\.Skip(f|Now)?\(|\b(t|this|ctx)\.(skip|todo)\("
    r"|^\s*(x(it|test|describe|context|specify)|f(it|describe))\s*[('\"]|\bskip *[:=] *(?!false)\S"
    r"|^\s*(skip|pending)\b *($|[('\"])|\[Ignore\b|\bSkip *= *\"|markTest(Skipped|Incomplete)"
    r"|XCTSkip|\bDISABLED_|@(module)?tag :skip|enabled *= *false|^//go:build ignore|SkipZigTest"
    r"|^exit 0\b"
)
_IGNORED_FAILURE = (
    r"\|\|\s*((/usr)?(/bin/)?true\b|:(\s|;|$|[\"')])|exit 0\b)|continue-on-error: *true"
    r"|allow_failure: *true|--passWithNoTests|--exit-zero|-DskipTests|ignoreFailures *= *true"
)
_ASSERTION = (
    r"(?i:(?<![a-z])assert)|\b(XCTAssert|EXPECT_|REQUIRE|CHECK)|\bexpect(_\w+)?\s*[({.]|\.should\b"
    r"|\brequire\.[A-Z]|\bt\.(Error|Fatal|Fail|is\b|not\b|ok\b|true|false|\w*[eE]qual|throws)"
    r"|\b(raises|refute\w*|shouldBe|Should)\b|^\s*(test |\[\[? |grep -q|diff |cmp )"
)
_CONSTANT_ASSERTION = (
    r"(?i)\bassert(True|\.ok|!)?[ (]+(true|1)\s*($|[),;#])|\bexpect\((true|1)\)\.\w+\((true|1)?\)"
)
_COMMENT_OR_IMPORT = r"\s*(#(?![\[!])|//|/\*|\* |-- |import\b|from \S+ import\b|use )"
_VERSION_REQUIREMENT = (
    r"""\s*("?[\w@/.-]+"?\s*[:=]\s*"[\^~><=]*\d+\.[\w.*+-]+"|"[\w.\[\],-]+ *[><=~!]=.*"),?\s*$"""
)
_METADATA = r"""\s*"?(name|description|authors?|license|readme|homepage|keywords)"?\s*[:=]"""

_compile_pattern = cache(re.compile)


def find_weakening(file_diffs: Sequence[FileDiff]) -> list[str]:
    """Return one line for each edit in `file_diffs` that a reviewer should examine."""
    code_diffs = [each for each in file_diffs if not is_document(each.path)]
    warnings = [
        *(warning for each in code_diffs for warning in _find_config_edits(each)),
        *_find_lost_assertions(code_diffs),
        *(warning for each in file_diffs for warning in _find_added_lines(each)),
    ]
    excess_count = len(warnings) - MAX_WARNINGS
    return warnings[:MAX_WARNINGS] + [f"and {excess_count} more"] * (excess_count > 0)


def _find_config_edits(file_diff: FileDiff) -> Iterator[str]:
    verb = "edited" if file_diff.new_path else "deleted"
    if kind := get_config_kind(file_diff.path) or get_config_kind(file_diff.old_path):
        yield f"{file_diff.path}: {kind} configuration is {verb}"
    elif is_build_file(file_diff.path) and file_diff.old_path:
        is_unrelated = _compile_pattern(f"{_VERSION_REQUIREMENT}|{_METADATA}|\\s*(#|$)").match
        lines = (*file_diff.removed_lines, *(text for _, text in file_diff.added_lines))
        if not all(is_unrelated(line[:_MAX_LINE_LENGTH]) for line in lines):
            yield f"{file_diff.path}: build, lint or test configuration is {verb}"


def _find_lost_assertions(file_diffs: Sequence[FileDiff]) -> Iterator[str]:
    """An assertion that moves to another test file, with the same text, is not lost."""
    deltas: dict[str, Counter[str]] = {}
    for each in file_diffs:
        is_rust = each.path.endswith(".rs")
        if is_rust or is_test_path(each.path) or is_test_path(each.old_path):
            deltas[each.path] = delta = _count_assertions(text for _, text in each.added_lines)
            delta.subtract(_count_assertions(each.removed_lines))
        if is_test_path(each.old_path) and not is_test_path(each.new_path):
            outcome = f"moved to {each.new_path}" if each.new_path else "deleted"
            yield f"{each.old_path}: test file is {outcome}"
    added = {text for delta in deltas.values() for text in +delta}
    for path, delta in deltas.items():
        moved_count = sum(count for text, count in (-delta).items() if text in added)
        if (lost_count := -delta.total() - moved_count) > 0:
            yield f"{path}: fewer assertions ({lost_count} removed)"


def _count_assertions(lines: Iterable[str]) -> Counter[str]:
    assertion, constant = _compile_pattern(_ASSERTION), _compile_pattern(_CONSTANT_ASSERTION)
    is_inert = _compile_pattern(_COMMENT_OR_IMPORT).match
    return Counter(
        line.strip()
        for line in lines
        if assertion.search(line) and not (is_inert(line) or constant.search(line))
    )


def _find_added_lines(file_diff: FileDiff) -> Iterator[str]:
    if not file_diff.added_lines:
        return
    patterns = {"exempt from the secret scan": EXEMPTION}
    if not is_document(file_diff.path):
        patterns |= {"added skip": _SKIP, "ignored failure": _IGNORED_FAILURE}
    if is_test_path(file_diff.path):
        patterns["added skip"] = f"{_SKIP}|{_SKIP_IN_TEST}"
        patterns["assertion that cannot fail"] = _CONSTANT_ASSERTION
    moved = Counter(map(str.strip, file_diff.removed_lines))
    for line_number, text in file_diff.added_lines:
        if len(text) > _MAX_LINE_LENGTH:
            continue
        moved[text.strip()] -= 1
        for description, pattern in patterns.items() if moved[text.strip()] < 0 else ():
            if _compile_pattern(pattern).search(text):
                # A line that is exempt from the scan may contain a real secret.
                excerpt = "" if EXEMPTION in text else f": {truncate_line(text.strip(), 120)}"
                yield f"{file_diff.path}:{line_number}: {description}{excerpt}"
                break
