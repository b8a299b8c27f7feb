"""Decides which events become notifications, and queues each notification once.

A notification contains only ids and fixed text. It is a file in `due/` until the sender moves it to
`sent/`, so a run never waits for a receiver. The file name is a hash of the idempotency key, not of
the event, so a run that reports an earlier stop again queues nothing.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fab.config.cascade import read_config
from fab.detached_process import spawn_module
from fab.events.web_link import find_web_link
from fab.project import Project
from fab.run_state.model import StopCode
from fab.run_state.paths import open_rate_limits
from fab.run_state.store import read_run_state
from readiness import runkit
from supervisor.rate_limits import get_breaker_key
from supervisor.storage import files

_NOTIFIED_OUTAGE_S = 300
_STOP_DESCRIPTIONS = {
    StopCode.GATE: "its intake has not passed the gate",
    StopCode.WORKER: "its worker failed",
    StopCode.RESULT: "its worker's result cannot be read",
    StopCode.LOGIN: "its provider needs a login or credit",
    StopCode.REWORK: "its rework budget is spent",
    StopCode.QUESTION: "its worker has a question",
    StopCode.TAMPERED: "a worker edited what it should not have",
    StopCode.HUMAN: "it has items for a person to check",
    StopCode.APPROVAL: "it needs your approval to land",
    StopCode.COMMAND: "a hook or the set-up failed",
    StopCode.CONFLICT: "it has a merge conflict",
    StopCode.LANDING: "it could not be landed",
    StopCode.BUDGET: "the run's budget is spent",
}


class Notification(NamedTuple):
    """A message for the user. Notifications of one occurrence have equal `idempotency_key`s."""

    event: str
    text: str
    fields: dict[str, Any]
    idempotency_key: list[object]


@dataclass(frozen=True)
class Outbox:
    """The directories and the lock of a project's notification queue."""

    project: Project

    @property
    def due_dir(self) -> Path:
        """The directory of notifications that are not yet delivered."""
        return self.project.run_dir / "notify/due"

    @property
    def sent_dir(self) -> Path:
        """The directory of notifications whose delivery was attempted."""
        return self.project.run_dir / "notify/sent"

    def try_lock(self) -> int | None:
        """Take the sender's lock and return its descriptor, or None if the lock is held.

        The holder must check `due_dir` again after releasing it.
        """
        return files.try_lock(self.project.run_dir / "notify/lock")


def needs_user(stop_code: str, evidence_path: str) -> bool:
    """Return True if the user must act on a stop with `stop_code`.

    A dependency stop counts only if it left a conflict, in which case it has an `evidence_path`.
    """
    if stop_code == StopCode.DEPENDENCY:
        return bool(evidence_path)
    return stop_code not in (StopCode.CLAIMED, StopCode.PROVIDER, StopCode.CANCELLED)


def list_receivers(project: Project) -> list[str]:
    """Return the webhook URLs and shell commands that receive the project's notifications."""
    setting = (read_config(project).get("run.notify") or "").strip()
    if setting.lower() == "off":
        return []
    program = runkit.find_program()
    command = program and f'{program} notify "$FAB_NOTIFY_TEXT" --title "$FAB_NOTIFY_TITLE"'
    return [receiver for receiver in (setting, command) if receiver]


class Notifier:
    """The observer that turns the events of one run into notifications."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._notified_waits: set[str] = set()

    def handle_event(self, event: Mapping[str, Any]) -> None:
        """Queue the notification for `event`, if it has a new one, and start the sender."""
        notification = self._create_notification(event)
        if notification is None or not list_receivers(self._project):
            return
        outbox = Outbox(self._project)
        key_json = json.dumps([notification.event, notification.idempotency_key])
        file_name = hashlib.sha256(key_json.encode()).hexdigest()[:20]
        for directory in (outbox.due_dir, outbox.sent_dir):
            directory.mkdir(parents=True, exist_ok=True)
        # `due/` is checked first, so that a file that the sender is moving is not missed.
        if not ((outbox.due_dir / file_name).exists() or (outbox.sent_dir / file_name).exists()):
            body = {
                "event": notification.event,
                "title": f"fab: {notification.event.replace('-', ' ')}",
                "text": notification.text,
                **notification.fields,
                "time": event["time"],
            }
            if url := find_web_link(self._project, notification.fields.get("change")):
                body |= {"text": f"{notification.text} {url}", "url": url}
            files.write_atomic(
                outbox.due_dir / file_name, json.dumps(body), files.PRIVATE_MODE, sync=False
            )
        if any(outbox.due_dir.glob("[!.]*")) and (lock_fd := outbox.try_lock()) is not None:
            try:
                args, cwd = [str(self._project.root), str(lock_fd)], self._project.checkout.root
                spawn_module("fab.events.notification_sender", args, cwd, pass_fds=[lock_fd])
            finally:
                os.close(lock_fd)

    def _create_notification(self, event: Mapping[str, Any]) -> Notification | None:
        match event["event"]:
            case "change-stopped" if event["why"] == StopCode.BASE:
                # Every change on that commit stops, and one repair serves them all.
                commit = re.search(r"base commit (\w+)", event["message"])
                text = "verification fails on the base commit, so changes wait for its repair"
                fields = {name: event[name] for name in ("change", "why")}
                key = [event["why"], commit[1] if commit else event["message"]]
                return Notification("needs-person", text, fields, key)
            case "change-stopped" if needs_user(event["why"], event.get("path", "")):
                run_state = read_run_state(self._project, event["change"])
                # Every run clears and records other stops again, so their times identify nothing.
                stop = run_state.stop
                stopped_at = stop.at if stop and stop.code.requires_explicit_retry else ""
                description = _STOP_DESCRIPTIONS.get(event["why"], "it has stopped")
                return _create_user_notification(
                    event,
                    description,
                    [run_state.processed_attempt_token, run_state.final_commit, stopped_at],
                )
            case "waiting" if event.get("needs_person"):
                run_state = read_run_state(self._project, event["change"])
                attempt_key = [
                    run_state.processed_attempt_token,
                    run_state.active_stage and run_state.active_stage.iteration,
                ]
                notification = _create_user_notification(
                    event, "its worker waits for you", attempt_key
                )
                # A run emits each wait once, so only its first can be inherited from a killed run.
                key = notification.idempotency_key
                if repr(key) in self._notified_waits:
                    return notification._replace(idempotency_key=[event["time"], *key])
                self._notified_waits.add(repr(key))
                return notification
            case "provider-held":
                fields = {name: event[name] for name in ("provider", "until")}
                name = get_breaker_key(event["provider"], event.get("model") or "")
                rate_limit = open_rate_limits(self._project).read_rate_limits().get(name)
                if rate_limit and (since_s := rate_limit.outage_since_s):
                    if rate_limit.since_s - since_s < _NOTIFIED_OUTAGE_S:
                        return None
                    text = (
                        f"{name} has been unavailable for over {_NOTIFIED_OUTAGE_S // 60} minutes"
                    )
                    return Notification("provider-held", text, fields, [name, since_s])
                if rate_limit and rate_limit.consecutive_count > 1:
                    return None
                text = f"{name} has hit a limit, and is held until {event['until']}"
                return Notification("provider-held", text, fields, [fields])
            case "run-finished":
                fields = {name: event[name] for name in ("reached", "stopped")}
                text = f"{len(fields['reached'])} finished, {len(fields['stopped'])} stopped"
                return Notification("run-finished", text, fields, [event["time"], fields])
        return None


def _create_user_notification(
    event: Mapping[str, Any], description: str, occurrence_key: list[Any]
) -> Notification:
    fields = {name: event[name] for name in ("change", "stage", "why") if name in event}
    stage_suffix = f" at {fields['stage']}" if "stage" in fields else ""
    text = f"{fields['change']} needs a person{stage_suffix}: {description}"
    return Notification("needs-person", text, fields, [fields, event["message"], *occurrence_key])
