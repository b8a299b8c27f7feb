"""Helpers that select among the events that `fab run --json` prints."""

import json


def filter_events(events, name):
    """Return the `events` whose type is `name`."""
    return [event for event in events if event["event"] == name]


def wait_for_event(child, name):
    """Read the stdout of the process `child` up to an event of type `name`, and return it."""
    return next(event for event in map(json.loads, child.stdout) if event["event"] == name)
