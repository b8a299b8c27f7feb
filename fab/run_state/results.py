"""The result file that a worker writes, and the `STATUS:` line that can replace it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fab.run_state.result_syntax import load_result_document
from supervisor.errors import BadFileError
from supervisor.storage import files, yaml
from supervisor.text import truncate_line

_STATUS_LINE = re.compile(r"[*_`]*STATUS[*_`]*:[*_` \t]*([a-z]+)[*_`.]*", re.I)
_PASS_WORDS = ("pass", "passed", "approve", "approved", "lgtm")
_SUCCESS_WORDS = (
    *_PASS_WORDS, "success", "successful", "succeeded", "done", "ok", "complete", "completed",
    "finished",
)  # fmt: skip
_REJECTION_WORDS = (
    "fail", "failed", "reject", "rejected", "requestchanges", "changesrequested", "needschanges",
    "needswork", "needsrework",
)  # fmt: skip
_FAILURE_WORDS = ("failure", "fail", "failed", "error", "incomplete")
_PAUSE_WORDS = ("paused", "pause", "blocked", "needsinput", "question")
_STATUS_WORDS = {"success": _SUCCESS_WORDS, "failure": _FAILURE_WORDS, "paused": _PAUSE_WORDS}
# A statement that a list of findings is empty. "None of the tests pass" is not one.
_NO_FINDINGS = (
    r"(?:none|nothing|n/a|nil|0|\[\]|no (?:(?:new|open|remaining|blocking|critical|must.fix) )*"
    r"(?:findings?|issues?|items?|problems?|defects?|blockers?|must.fix(?:es)?))"
    r"(?: (?:were |was )?(?:found|identified|noted|remain(?:ing|s)?|to (?:fix|report)))?"
)
_EMPTY_FINDING = re.compile(rf"[-(*_\s]*+(?:{_NO_FINDINGS})?[.!)*_\s]*", re.I)
_FINDING_PREFIX = re.compile(r"[\[(*_`]*([A-Za-z][A-Za-z_ -]{1,20}?)[*_`]*[\]):]")

# Each of these patterns matches a key or a value after `_normalize_name`.
_MUST_FIX = re.compile(
    r"(?:mustfix(?:es)?|(?:is)?blocking|blockers?|critical|required(?:fixes|changes))"
    r"(?:issues?|findings?|items?|list|count)?"
)
_SHOULD_FIX = re.compile(r"shouldfix(?:es)?|nonblocking|warnings?|minor")
_NICE_TO_HAVE = re.compile(r"nicetohaves?|nits?|nitpicks?|suggestions?|notes?|info|low")
_TOP_LEVEL_GROUPS = ("shouldfix", "nicetohave")
_SEVERITY_KEY = re.compile(r"severity|level|priority|type|kind|category|tier|class")
_MUST_FIX_LINE = re.compile(
    r"^[^\w\n]{0,20}must[-_ ]?fix(?:es)?[*_` ]{0,5}(?:[:\])—]|- |$)[\s*_`:-]*+"
    rf"(?!\(?{_NO_FINDINGS}[*_` ]*(?:[.;,)]|$))\S.*",
    re.I | re.M,
)


def _convert_to_text(value: Any) -> str:
    """Convert any YAML value to text. An unquoted `path: message` parses as a mapping."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_convert_to_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "; ".join(map(_convert_to_text, value))
    return "" if value is None else str(value).strip()


def _convert_to_text_list(value: Any) -> list[str]:
    texts = map(_convert_to_text, value if isinstance(value, list) else [value])
    return [text for text in texts if not _EMPTY_FINDING.fullmatch(text)]


def _normalize_name(name: object) -> str:
    """Normalize `name` so that `must_fix`, `Must-Fix` and `mustFix` are equal."""
    return re.sub(r"[\W_]", "", name.lower()) if isinstance(name, str) else ""


def _get_severity(finding: Any) -> str:
    """Return the normalized severity of a finding, from a key or a prefix, or an empty string."""
    pairs = finding.items() if isinstance(finding, dict) else ()
    names = [
        _normalize_name(value)
        for key, value in pairs
        if _SEVERITY_KEY.fullmatch(_normalize_name(key))
    ]
    if isinstance(finding, str) and (prefix := _FINDING_PREFIX.match(finding)):
        names = [_normalize_name(prefix[1])]
    patterns = (_MUST_FIX, _SHOULD_FIX, _NICE_TO_HAVE)
    return next((name for pattern in patterns for name in names if pattern.fullmatch(name)), "")


def _find_must_fixes(value: Any) -> Iterator[str]:
    """Yield every must-fix at any depth of `value`: under a key, as a severity, or as a prefix."""
    if isinstance(value, str):
        yield from (match[0].strip() for match in _MUST_FIX_LINE.finditer(value))
    elif isinstance(value, list):
        for item in value:
            yield from _find_must_fixes(item)
    elif _MUST_FIX.fullmatch(_get_severity(value)):
        yield _convert_to_text(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not _MUST_FIX.fullmatch(_normalize_name(key)):
                # An unquoted `[must-fix] path: text` is a mapping whose key has the prefix.
                is_prefixed = _MUST_FIX_LINE.match(key)
                yield from (
                    [_convert_to_text({key: item})] if is_prefixed else _find_must_fixes(item)
                )
            elif isinstance(item, int):
                yield from [_convert_to_text(value)] if item else []
            elif _normalize_name(item) != "no":
                yield from _convert_to_text_list(item)


def _has_failed_verdict(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_failed_verdict, value))
    return isinstance(value, dict) and any(
        (_normalize_name(key) == "verdict" and _normalize_name(item).startswith(_REJECTION_WORDS))
        or _has_failed_verdict(item)
        for key, item in value.items()
    )


def _select_findings(groups: Sequence[tuple[str, Any]], severity: re.Pattern[str]) -> list[str]:
    return [
        text
        for name, group in groups
        if severity.fullmatch(name)
        for text in _convert_to_text_list(group)
    ]


def _select_unclassified_findings(groups: Sequence[tuple[str, Any]]) -> list[str]:
    return [
        text
        for name, group in groups
        if not any(pattern.fullmatch(name) for pattern in (_MUST_FIX, _SHOULD_FIX, _NICE_TO_HAVE))
        for text in _convert_to_text_list(group or None)
    ]


def _group_findings(findings: Any) -> list[tuple[str, Any]]:
    """Return pairs of a normalized severity, which may be unknown, and its findings."""
    if isinstance(findings, Mapping):
        return [(_normalize_name(key), group) for key, group in findings.items()]
    items = findings if isinstance(findings, list) else [findings or None]
    return [
        group
        for item in items
        for group in (_group_findings(item) if _is_grouped(item) else [(_get_severity(item), item)])
    ]


def _is_grouped(item: Any) -> bool:
    """Return True if the list item `item` is a mapping whose keys are all severities."""
    return isinstance(item, dict) and all(_get_severity({"severity": key}) for key in item)


def _convert_to_word(value: Any) -> str:
    """Return `value` in lower case, without separators, emphasis or a check mark."""
    return re.sub(r"[-\s_*`.!✅✓✔]", "", _convert_to_text(value).lower())


def _normalize_outcome(values: Mapping[str, Any], stage: str) -> dict[str, Any]:
    """Return the canonical `status`, `verdict` and `question` of a result with `values`."""
    status, verdict = _convert_to_word(values["status"]), _convert_to_word(values["verdict"])
    if verdict in _PASS_WORDS:
        verdict = "pass"
    elif verdict in (*_REJECTION_WORDS, "failure"):
        verdict = "fail"
    if stage == "review":
        if not verdict and status in _PASS_WORDS:
            verdict = "pass"
        # A reviewer that rejects the work often reports that as its status too.
        is_rejection = verdict == "fail" and status in (*_REJECTION_WORDS, "failure")
        if (verdict and not status) or (is_rejection and values["findings"]):
            status = "success"
    for name, words in _STATUS_WORDS.items():
        status = name if status in words else status
    question = values["question"] or (values["reason"] if status == "paused" else None)
    return {"status": status, "verdict": verdict, "question": question}


def _convert_to_keyword(value: Any) -> str:
    return _convert_to_text(value).lower()


_Text = Annotated[str, BeforeValidator(_convert_to_text)]
_Lowercase = BeforeValidator(_convert_to_keyword)
_MODEL_CONFIG = ConfigDict(frozen=True, defer_build=True)
_EXPECTED_VALUES = {
    "status": "success, failure or paused",
    "verdict": "pass or fail",
    "replies": "a list of entries with `id` and `text`",
    "findings": "lists under must_fix, should_fix, nice_to_have",
}


class Findings(BaseModel):
    """The findings of a review, by severity."""

    model_config = _MODEL_CONFIG

    must_fix: list[str] = Field(default=[], description="Defects. Any item fails the review.")
    should_fix: list[str] = Field(default=[], description="Problems that do not fail the review.")
    nice_to_have: list[str] = Field(default=[], description="Optional improvements.")


class ThreadReply(BaseModel):
    """The answer to one thread of comments on a pull request."""

    model_config = _MODEL_CONFIG

    id: _Text = Field(description="The thread's id.")
    text: _Text = Field(description="The reply, in Markdown.")


class WorkerResult(BaseModel):
    """The outcome of one attempt, as its worker reports it."""

    model_config = _MODEL_CONFIG

    status: Annotated[Literal["success", "failure", "paused"], _Lowercase] = Field(
        description="Whether the worker completed the stage. A review that finds defects succeeds."
    )
    stage: Annotated[str, _Lowercase] = Field(
        default="", description="The stage. If present, it must be the dispatched stage."
    )
    summary: _Text = Field(default="", description="What the worker did.")
    failed_task: _Text = Field(default="", description="The id of the task that apply failed on.")
    reason: _Text = Field(default="", description="The cause of a failure.")
    question: _Text = Field(
        default="", description="The question for the user. Required if status is paused."
    )
    pr: _Text = Field(default="", description="The URL of the pull request that ship opened.")
    title: _Text = Field(default="", description="The title of the pull request that fab opens.")
    body: _Text = Field(
        default="", description="That pull request's description, or review-pr's general comment."
    )
    replies: Annotated[list[ThreadReply], BeforeValidator(lambda value: value or [])] = Field(
        default=[], description="The replies that fab posts."
    )
    verdict: Annotated[Literal["pass", "fail", ""], _Lowercase] = Field(
        default="", description="Required of a successful review that has no must_fix finding."
    )
    findings: Findings = Field(default_factory=Findings)
    resolved: Annotated[tuple[str, ...], BeforeValidator(_convert_to_text_list)] = Field(
        default=(), description="Paths of merge conflicts that apply resolved without an edit."
    )

    size: Annotated[str, _Lowercase] = Field(
        default="", description="The size that intake proposes: patch, standard or deep."
    )
    depends_on: Annotated[tuple[str, ...], BeforeValidator(_convert_to_text_list)] = Field(
        default=(), description="The ids of the changes that intake proposes as dependencies."
    )
    change_type: Annotated[str, _Lowercase] = Field(
        default="", description="The change type that intake proposes."
    )

    @property
    def is_rejection(self) -> bool:
        """Whether the review failed. Any must-fix fails it, whatever its verdict."""
        return self.verdict == "fail" or bool(self.findings.must_fix)

    def reject_review(self, finding: str) -> WorkerResult:
        """Return a copy with the verdict `fail` and `finding` as its only must-fix."""
        findings = self.findings.model_copy(update={"must_fix": [finding]})
        return self.model_copy(update={"verdict": "fail", "findings": findings})

    def to_yaml(self) -> str:
        """Serialize the result as a result file, omitting empty fields."""
        return yaml.dump_document({key: value for key, value in self.model_dump().items() if value})


def build_result_schema() -> dict[str, Any]:
    """Return the JSON Schema of a result's canonical form. `read_result` also accepts variants."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **WorkerResult.model_json_schema(),
        "if": {"properties": {"status": {"const": "paused"}}},
        "then": {"required": ["question"]},
    }


def read_result(path: Path, stage: str) -> WorkerResult:
    """Read the result file of `stage` at `path`.

    Raise BadFileError, naming the line, if the file does not state the outcome unambiguously.
    """
    document, text = load_result_document(files.read_text(path, yaml.MAX_BYTES), path)
    if len(document) == 1 and isinstance(nested := document.get("result"), dict):
        document = nested
    keys: dict[str, str] = {}
    for key in document:
        if keys.setdefault(_normalize_name(key), key) != key:
            cause = f'the key "{key}" appears twice, in different spellings; keep one'
            raise BadFileError(path, cause, yaml.find_key_line(text, [key]))

    def find_key(field: str) -> str:
        return keys.get(_normalize_name(field), field)

    def build_error(field: str) -> BadFileError:
        cause = f"`{field}` should be {_EXPECTED_VALUES.get(field, 'text')}"
        actual = truncate_line(_convert_to_text(document.get(find_key(field))), 80)
        cause += f', but is "{actual}"' if actual else ", but is missing"
        return BadFileError(path, cause, yaml.find_key_line(text, [find_key(field)]))

    values = {field: document.get(find_key(field)) for field in WorkerResult.model_fields}
    values |= _normalize_outcome(values, stage)
    groups = _group_findings(values.pop("findings"))
    groups += [(name, document[key]) for name, key in keys.items() if name in _TOP_LEVEL_GROUPS]
    try:
        result = WorkerResult.model_validate(values)
    except ValidationError as error:
        raise build_error(str(error.errors()[0]["loc"][0])) from None

    verdict, must_fix = result.verdict, _select_findings(groups, _MUST_FIX)
    if stage == "review":
        must_fix = list(dict.fromkeys(_find_must_fixes(document)))
        verdict = "fail" if _has_failed_verdict(document) else verdict
    if unclassified := _select_unclassified_findings(groups):
        if stage == "review" and not must_fix and verdict != "fail":
            raise build_error("findings")
        must_fix = must_fix or unclassified
    findings = Findings(
        must_fix=must_fix,
        should_fix=_select_findings(groups, _SHOULD_FIX),
        nice_to_have=_select_findings(groups, _NICE_TO_HAVE),
    )
    result = result.model_copy(update={"verdict": verdict, "findings": findings})

    if _normalize_name(result.stage) not in ("", _normalize_name(stage)):
        raise BadFileError(path, f"is a result of {result.stage}, not of {stage}")
    if result.status == "paused" and not result.question:
        raise BadFileError(path, "has the status `paused` but no `question`")
    if stage == "review" and result.status == "success" and not (verdict or must_fix):
        raise BadFileError(path, "has no `verdict`; add `verdict: pass` or `verdict: fail`")
    return result


def parse_status_line(message: str, stage: str) -> dict[str, Any] | None:
    """Convert a worker's final `message` to a result, if its last line is a `STATUS:` line."""
    body, _, last_line = message.rstrip().rpartition("\n")
    match = _STATUS_LINE.fullmatch(last_line.strip())
    if not match:
        return None
    word, detail = match[1].lower(), body.strip()[-4000:] or last_line.strip()
    result = {"stage": stage, "status": "success", "summary": detail.rpartition("\n")[2]}
    if word in _SUCCESS_WORDS and stage == "review" and _MUST_FIX_LINE.search(body):
        word = "fail"
    if word in _SUCCESS_WORDS:
        return result | ({"verdict": "pass"} if stage == "review" else {})
    if word in _PAUSE_WORDS:
        return result | {"status": "paused", "question": detail}
    if stage == "review" and word in ("fail", "failed"):
        return result | {"verdict": "fail", "findings": {"must_fix": [detail]}}
    return result | {"status": "failure", "reason": detail}
