"""The merge queue's decisions: what to merge in which order, what to verify, and whom to blame.

Nothing here does I/O. The entries that may land are merged into a chain of commits on the branch's
tip. A prefix of that chain is named by its length.
"""

from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from fab.merge.queue_entries import QueueEntry, Verdict, VerdictKind
from fab.run_state.model import Stop, StopCode

# Takes a parent commit and an entry. Returns the entry's commit on it, or why there is none.
type MergeFunction = Callable[[str, QueueEntry], str | Verdict]
# Returns the paths in which an entry can conflict with another.
type PathsFunction = Callable[[QueueEntry], Set[str]]


class Link(NamedTuple):
    """An entry, and its commit in the chain."""

    entry: QueueEntry
    commit: str


@dataclass
class Chain:
    """`blockers` has, for each entry that is left out, the id of the one that it waits for."""

    links: list[Link] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    blockers: dict[str, str] = field(default_factory=dict)
    is_alone: bool = False
    """Whether its one entry is verified with nothing beside it, so that a failure is final."""


@dataclass(frozen=True)
class LandPrefix:
    length: int


@dataclass(frozen=True)
class BlameFirst:
    """The first entry fails on the tip."""


@dataclass(frozen=True)
class VerifyPrefixes:
    """Exactly these prefixes should be under verification."""

    lengths: frozenset[int]


def plan_chain(
    entries: Sequence[QueueEntry],
    tip: str,
    merge: MergeFunction,
    get_paths: PathsFunction,
    *,
    is_tip_failing: bool = False,
) -> Chain:
    """Return the chain to verify on `tip`.

    A suspect is rerun alone once the entries that it does not block have had one chance to land.
    On a tip that fails by itself, only an entry that repairs it can pass, so each is tried alone.
    """
    suspects = [entry for entry in entries if entry.suspect_tip and not entry.verdict]
    if len(suspects) < 2 and all(entry.suspect_tip == tip for entry in suspects):
        chain = _build_chain(entries, tip, merge, get_paths)
        if is_tip_failing:
            chain.links, chain.is_alone = chain.links[:1], True
        if chain.links or not suspects:
            return chain
    first = suspects[0]
    chain = _build_chain([first.replace_fields(suspect_tip="")], tip, merge, get_paths)
    chain.is_alone = True
    chain.blockers = {e.id: first.id for e in entries if e is not first and not e.verdict}
    return chain


def _build_chain(
    entries: Sequence[QueueEntry], tip: str, merge: MergeFunction, get_paths: PathsFunction
) -> Chain:
    chain, parent = Chain(), tip
    queued = {entry.id for entry in entries if not entry.verdict or entry.is_resolving}
    linked: set[str] = set()
    # By path: the earlier entry that reserves it, and the last earlier one that writes it.
    reserved: dict[str, str] = {}
    written: dict[str, str] = {}
    for entry in (entry for entry in entries if entry.id in queued):
        paths = get_paths(entry)
        dependency = next((each for each in entry.dependencies if each not in linked), None)
        if entry.is_resolving or entry.suspect_tip:
            reserved |= dict.fromkeys(paths - reserved.keys(), entry.id)
        elif dependency and dependency not in queued:
            stop = Stop(
                code=StopCode.DEPENDENCY, reason=f"it waits for {dependency}, which has stopped"
            )
            chain.verdicts[entry.id] = Verdict(kind=VerdictKind.STOP, stop=stop)
        elif blocker := dependency or _find_holder(reserved, paths):
            chain.blockers[entry.id] = blocker
        elif isinstance(merged := merge(parent, entry), str):
            chain.links.append(Link(entry, parent := merged))
            linked.add(entry.id)
        elif merged.kind is not VerdictKind.CONFLICT:
            chain.verdicts[entry.id] = merged
        else:
            # It is resolved only against what has landed, and after those that it would meet next.
            reserved |= dict.fromkeys(paths - reserved.keys(), entry.id)
            blocker = _find_holder(written, paths) or next(iter(entry.dependencies), None)
            if blocker:
                chain.blockers[entry.id] = blocker
            elif isinstance(on_tip := merge(tip, entry), Verdict):
                chain.verdicts[entry.id] = on_tip
            else:
                chain.blockers[entry.id] = chain.links[-1].entry.id
        written |= dict.fromkeys(paths, entry.id)
    return chain


def _find_holder(holders: dict[str, str], paths: Set[str]) -> str | None:
    return min((holders[path] for path in paths if path in holders), default=None)


def decide_queue_action(
    results: Sequence[bool | None], running: Collection[int], jobs: int
) -> LandPrefix | BlameFirst | VerifyPrefixes:
    """Decide what to do with a chain, with at most `jobs` verifications at once.

    `results` has, for each prefix, whether it has passed, or None. `running` are the prefixes under
    verification.
    """
    if passed := [length for length, result in enumerate(results, 1) if result]:
        return LandPrefix(passed[-1])
    if False not in results:
        has_room = results and len(running) < jobs
        return VerifyPrefixes(frozenset([*running, len(results)] if has_room else running))
    if (failed := results.index(False) + 1) == 1:
        return BlameFirst()
    probes = {length for length in running if length < failed} or {
        max(1, failed * index // (jobs + 1)) for index in range(1, jobs + 1)
    }
    return VerifyPrefixes(frozenset(probes))
