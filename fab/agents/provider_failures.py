"""Detection of provider failures from the end of an attempt's log. This module does no I/O.

Only the CLI's final output counts: its last JSON event, or a last line that starts with one of its
error prefixes. Earlier output of the agent or its tools is ignored.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fab.agents.transcript import TranscriptEvent, is_codex_transcript, parse_transcript_events
from fab.config.nested_dict import get_nested
from supervisor.recovery import FailureCause
from supervisor.text import strip_control_characters, truncate_line


@dataclass(frozen=True)
class ProviderFailure:
    """A provider's failure. `reset_s` is the reported end of a rate limit, never in the past.

    `is_model_specific` means that the provider's other models are unaffected.
    """

    cause: FailureCause
    reset_s: float | None
    evidence: str
    is_model_specific: bool = False


@dataclass(frozen=True)
class _ReportedError:
    message: str
    status: object = None
    reset_s: object = None
    limit_type: object = None


_MAX_MESSAGE_CHARS = 2000
_CODEX_ERROR_PREFIX = (
    r"ERROR: (?:exceeded retry|unexpected status|stream disconnected|You.ve hit|We.re currently"
    r"|Quota exceeded|Selected model|Missing environment|Your access token|Connection failed"
    r"|rate limit exceeded:|Codex ran out|Your workspace is|You hit your|To use Codex|Reconnecting"
    r"|Error while reading|Usage limit reached|request timed out)"
)
_GENERIC_ERROR_PREFIX = (
    r"(?:API )?(?i:error|fatal)(?::| code:| \d{3}\b)|You.ve (?:hit|reached) your|You.re out of"
    r"|Claude (?:AI )?usage limit|Invalid API key|Not logged in|Failed to authenticate"
    r"|OAuth token|Credit balance|Request timed out$|Please set an Auth method"
    r"|(?:\d+-hour|Session|Weekly|Opus weekly) limit reached"
    r"|Prompt is too long|Context limit reached|Unable to connect to API|This service is disabled"
    r"|Your (?:account|organization|group|seat|usage allocation)\b"
    r"|There.s an issue with the selected"
    r"|--dangerously-skip-permissions cannot|Not inside a trusted directory|Reconnecting\.\.\."
    r"|Gemini CLI is not running in a trusted"
)
_GEMINI_ERROR_PREFIX = r"An unexpected critical error occurred: |When using Gemini API, you must"
_STATUS = (
    r"(?:^(?:API )?(?:error|fatal)(?: code)?:? (?:HTTP )?|rejected \(|last status: "
    r"|unexpected status |\(Status: )([45]\d\d)\b"
)
# Checked before the status code, because an account without credit also receives 429.
_ACCOUNT_ERROR = (
    r"credit balance is too low|Quota exceeded\. Check your plan|service is disabled for your org"
    r"|workspace is out of credits|hit your spend cap|To use Codex with your ChatGPT plan"
    r"|usage limit is set to \$0|account is on hold|organization has (?:been )?disabled"
    r"|usage allocation has been disabled|seat type doesn.t include|requires usage credits"
    r"|(?:account|organization) does not have access|issue with the selected model"
    r"|insufficient_quota|cannot be used with root|(?:not inside|not running in) a trusted"
)
_CONTEXT_OVERFLOW = (
    r"prompt is too long|context limit reached|ran out of room in the model|context_length_exceeded"
    r"|exceeds? the (?:context window|maximum number of tokens)|maximum context length"
    r"|input is too long"
)
_MODEL_SPECIFIC = (
    r"^seven_day_(?:opus|sonnet|fable|haiku)|\b(?:opus|sonnet|fable|haiku)\b[\w .]{0,12} limit"
    r"|usage limit for |selected model is at capacity|on this model"
)
_CAUSE_PATTERNS = {
    FailureCause.RATE_LIMIT: r"(?:hit|reached) your .{0,40}limit|limiting requests"
    r"|too many requests"
    r"|(?:usage|rate).limit.(?:reached|exceeded|error)|out of (?:extra )?usage|exhausted your"
    r"|(?:hour|session|weekly) limit reached|check quota|exceeded your current quota",
    FailureCause.AUTHENTICATION: r"invalid (?:x-)?api.key|api key not valid|not logged in"
    r"|run /login|sign in again"
    r"|failed to authenticate|authentication_error|oauth token|missing environment variable: `"
    r"|you must specify the GEMINI_API_KEY|set an auth method",
    FailureCause.TRANSIENT: r"connection (?:closed|lost)|mid-response|response stalled|reconnecting"
    r"|socket (?:hang up|connection was closed)|error while reading the server|premature close"
    r"|API Error: terminated|stream ended|service unavailable|bad gateway"
    r"|\b(?:ENOTFOUND|EAI_AGAIN)\b"
    r"|overloaded|high demand|at capacity|stream disconnected|fetch failed"
    r"|connection (?:dropped|error|failed|reset|refused)|unable to connect|request timed out"
    r"|internal server error|\bE(?:CONNRESET|CONNREFUSED|TIMEDOUT)\b",
}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_CLOCK_TIME = (
    r"(?:resets?|again) (?:at )?(?:(?P<month>[a-z]{3}) (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m"
    r"(?: \((?P<zone>[\w/+-]+)\))?"
)
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|d|h|m|s)[a-z]*"
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# A time of day that passed less than this ago is a late reset or a skewed clock, not tomorrow's.
_CLOCK_SKEW_S = 2 * 3600
_MAX_WAIT_S = 40 * 86400


def detect_provider_failure(
    output: str, now_s: float, zone: tzinfo | None = None
) -> ProviderFailure | None:
    """Return the provider failure that the log `output` ends with, or None.

    `now_s` is when the attempt ended; a CLI may report a reset as "2pm" or "in 40s". `zone` is
    the worker's time zone, by default the local one.
    """
    output = re.sub(r"^fab: ending the worker: .*\n?", "", output, flags=re.M)
    events = parse_transcript_events(output)
    last_event = next(events, None)
    if str(get_nested(last_event, "terminal_reason")).startswith("aborted"):
        # Claude Code's answer to SIGINT follows the event that shows what it was waiting for.
        last_event = next((event for event in events if event.get("type") != "user"), None)
    error = _parse_error_event(last_event, events, output) if last_event else None
    error = error or _parse_error_text(output)
    if error is None:
        return None
    message = error.message[:_MAX_MESSAGE_CHARS]
    cause = _classify_error(message, error.status)
    if cause is None:
        return None
    reset_s = None
    if cause is FailureCause.RATE_LIMIT:
        reset_s = (
            error.reset_s
            if isinstance(error.reset_s, int)
            else _parse_reset_time(message, now_s, zone)
        )
    if reset_s is not None and not now_s < reset_s < now_s + _MAX_WAIT_S:
        reset_s = None
    is_model_specific = re.search(_MODEL_SPECIFIC, f"{error.limit_type} {message}", re.I)
    return ProviderFailure(cause, reset_s, truncate_line(message), bool(is_model_specific))


def has_error_event(output: str) -> bool:
    """Return True if the CLI's last event reports an error, whatever its exit code."""
    return get_nested(next(parse_transcript_events(output), None), "is_error") is True


def _parse_error_event(
    last_event: TranscriptEvent, earlier_events: Iterator[TranscriptEvent], output: str
) -> _ReportedError | None:
    match last_event:
        case {"type": "result", "is_error": True, "result": str(message)}:
            limits = (event for event in earlier_events if event.get("type") == "rate_limit_event")
            limit = get_nested(next(limits, None), "rate_limit_info")
            limit = limit if get_nested(limit, "status") == "rejected" else None
            details = (get_nested(limit, key) for key in ("resetsAt", "rateLimitType"))
            return _ReportedError(message, last_event.get("api_error_status"), *details)
        case {"type": "result", "is_error": True, "errors": [str(message), *_]}:
            return _ReportedError(message)
        case {"subtype": "api_retry", "error_status": status}:
            return _ReportedError(
                f"Ended while retrying after {status or 'a connection error'}", status
            )
        case {"type": "result", "error": {"message": str(message)}}:
            # Gemini CLI omits the status from its event, and prints it just before the event.
            status_codes = re.findall(
                r"^  status: (\d{3})\n}$", output[-_MAX_MESSAGE_CHARS * 4 :], re.M
            )
            return _ReportedError(message, int(status_codes[-1]) if status_codes else None)
        case {"error": {"message": str(message)}} | {"type": "error", "message": str(message)}:
            status_by_type = {"rate_limit_error": 429, "authentication_error": 401}
            status = status_by_type.get(
                str(get_nested(last_event, "error", "type")),
                get_nested(last_event, "error", "code"),
            )
            return _ReportedError(message, status)
    return None


def _parse_error_text(output: str) -> _ReportedError | None:
    tail = strip_control_characters(output[-_MAX_MESSAGE_CHARS * 4 :]).rstrip()
    if is_codex_transcript(output):
        tail = re.sub(r"\ntokens used\n[\d,. ]+\Z", "", tail)
        pattern = rf"^(?:{_CODEX_ERROR_PREFIX}).*\Z"
    else:
        pattern = rf"^(?:(?:{_GENERIC_ERROR_PREFIX})|(?:{_GEMINI_ERROR_PREFIX})(?:.*\n){{0,6}}).*\Z"
    match = re.search(pattern, tail, re.M)
    return _ReportedError(match[0]) if match else None


def _classify_error(message: str, status: object) -> FailureCause | None:
    if re.search(_ACCOUNT_ERROR, message, re.I):
        return FailureCause.AUTHENTICATION
    if re.search(_CONTEXT_OVERFLOW, message, re.I):
        return FailureCause.CONTEXT_FULL
    if not isinstance(status, int) and (status_match := re.search(_STATUS, message, re.I)):
        status = int(status_match[1])
    match status:
        case 429:
            return FailureCause.RATE_LIMIT
        case 401 | 402 | 403:
            return FailureCause.AUTHENTICATION
        case int() if status == 408 or 500 <= status < 600:
            return FailureCause.TRANSIENT
    return next(
        (cause for cause, pattern in _CAUSE_PATTERNS.items() if re.search(pattern, message, re.I)),
        None,
    )


def _parse_reset_time(message: str, now_s: float, zone: tzinfo | None) -> float | None:
    text = message.lower()
    if match := re.search(r"limit reached\|(\d{10})\b", text):
        return float(match[1])
    if match := re.search(rf"(?:retry|again|resets?) (?:in|after) ((?:{_AMOUNT},? ?)+)", text):
        return now_s + sum(
            float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_AMOUNT, match[1])
        )
    try:
        if match := re.search(r"on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) utc", text):
            return datetime.fromisoformat(f"{match[1]}T{match[2]}Z").timestamp()
        if match := re.search(_CLOCK_TIME, message, re.I):
            return _parse_clock_time(match, now_s, zone)
    except ValueError, OSError, ZoneInfoNotFoundError:
        pass
    return None


def _parse_clock_time(match: re.Match[str], now_s: float, zone: tzinfo | None) -> float:
    """Return the end of the matched minute, because CLIs omit seconds.

    `zone` applies if the text names none.
    """
    zone = ZoneInfo(match["zone"]) if match["zone"] else zone
    hour = int(match["hour"]) % 12 + (12 if match["half"] in "pP" else 0)
    reset_time = datetime.fromtimestamp(now_s, zone).replace(
        hour=hour, minute=int(match["minute"] or 0), second=0, microsecond=0
    )
    if not match["month"]:
        has_passed = reset_time.timestamp() < now_s - _CLOCK_SKEW_S
        return (reset_time + timedelta(days=has_passed)).timestamp() + 60
    month = _MONTHS.split().index(match["month"].lower()) + 1
    year = int(match["year"] or reset_time.year + (month < reset_time.month))
    return reset_time.replace(year=year, month=month, day=int(match["day"])).timestamp() + 60
