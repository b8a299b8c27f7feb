"""The merge queue's decisions, against a model with failures, conflicts, flakes and kills.

A commit is the ids of the changes in it, each followed by a space.
"""

from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fab.merge.queue_entries import QueueEntry, Verdict, VerdictKind
from fab.merge.queue_policy import (
    BlameFirst,
    LandPrefix,
    VerifyPrefixes,
    decide_queue_action,
    plan_chain,
)
from supervisor.system.processes import ProcessIdentity

OWNER = ProcessIdentity(1, 2, "boot")
FAILURE = Verdict(kind=VerdictKind.FAILURE)


@dataclass
class QueueModel:
    """Entries that share a path conflict. A `broken` one fails for good, and is then withdrawn."""

    paths: dict
    dependencies: dict = field(default_factory=dict)
    broken: frozenset = frozenset()
    jobs: int = 4
    tip: str = "base "
    round_count: int = 0

    def __post_init__(self):
        self.entries = {key: self.create_entry(key) for key in self.paths}
        self.results, self.running, self.passed = {}, set(), {""}
        self.resolution_counts, self.blamed = dict.fromkeys(self.paths, 0), set()

    def create_entry(self, key):
        unlanded = set(self.dependencies.get(key, ())) - set(self.tip.split())
        fields = {"name": key, "branch": "main", "commit": key, "owner": OWNER}
        return QueueEntry(id=key, base=self.tip, dependencies=tuple(sorted(unlanded)), **fields)

    def merge_entry(self, parent, entry):
        newer = set(parent.split()) - set(entry.base.split())
        if any(self.paths[key] & self.paths[entry.id] for key in newer):
            return Verdict(kind=VerdictKind.CONFLICT, commit=parent)
        return f"{parent}{entry.id} "

    def update_entry(self, key, **fields):
        self.entries[key] = self.entries[key].replace_fields(**fields)

    def advance_queue(self):
        """Act until only a verification or a worker can change anything."""
        while True:
            entries = list(self.entries.values())
            chain = plan_chain(entries, self.tip, self.merge_entry, lambda e: self.paths[e.id])
            for key, verdict in chain.verdicts.items():
                assert verdict.stop or verdict.commit == self.tip
                self.update_entry(key, verdict=verdict)
            if chain.verdicts:
                continue
            keys = [(link.commit, chain.is_alone) for link in chain.links]
            running = [length for length, key in enumerate(keys, 1) if key in self.running]
            match decide_queue_action([self.results.get(key) for key in keys], running, self.jobs):
                case LandPrefix(length):
                    self.land_links(chain.links[:length])
                case BlameFirst():
                    del self.results[keys[0]]
                    fields = {"verdict": FAILURE} if chain.is_alone else {"suspect_tip": self.tip}
                    self.update_entry(chain.links[0].entry.id, **fields)
                case VerifyPrefixes(lengths):
                    self.running = {keys[length - 1] for length in lengths}
                    assert len(self.running) <= (1 if chain.is_alone else self.jobs)
                    return

    def land_links(self, links):
        self.tip = links[-1].commit
        assert self.tip in self.passed
        for link in links:
            del self.entries[link.entry.id]
        for key, entry in self.entries.items():
            remaining = tuple(each for each in entry.dependencies if each not in self.tip.split())
            self.update_entry(key, dependencies=remaining)

    def finish_verification(self, key, *, is_flaky=False):
        commit, is_alone = key
        self.running.remove(key)
        self.results[key] = self.broken.isdisjoint(commit.split()) and (is_alone or not is_flaky)
        self.passed |= {commit} if self.results[key] else set()

    def answer_verdict(self, key):
        verdict = self.entries[key].verdict
        if verdict.kind is VerdictKind.CONFLICT:
            self.resolution_counts[key] += 1
            self.entries[key] = self.create_entry(key)
        else:
            self.blamed |= {key} if verdict == FAILURE else set()
            del self.entries[key]

    def list_answered(self):
        return [key for key, entry in self.entries.items() if entry.verdict]

    def run_rounds(self, landed_count):
        """Finish all running verifications at once, until `landed_count` entries have landed."""
        while self.advance_queue() or len(self.tip.split()) < landed_count:
            self.round_count += bool(self.running)
            for key in list(self.running):
                self.finish_verification(key)
            for key in self.list_answered():
                self.answer_verdict(key)
        return self.round_count


@st.composite
def draw_model(draw):
    keys = [f"c{index}" for index in range(draw(st.integers(1, 9)))]
    paths = {key: draw(st.frozensets(st.sampled_from("abcdefgh"), max_size=2)) for key in keys}
    dependencies = {
        key: draw(st.sets(st.sampled_from(keys[:index]), max_size=1))
        for index, key in enumerate(keys)
        if index
    }
    broken = draw(st.frozensets(st.sampled_from(keys), max_size=3))
    return QueueModel(paths, dependencies, broken, draw(st.integers(1, 4)))


@settings(max_examples=300)
@given(draw_model(), st.randoms(use_true_random=False))
def test_every_correct_entry_lands_and_no_other(model, random):
    kill_count = 3
    for _ in range(1000):
        model.advance_queue()
        if not model.entries:
            break
        steps = [*sorted(model.running), *model.list_answered()]
        assert steps, "the queue is stuck"
        if kill_count and random.random() < 0.1:
            kill_count, model.results, model.running = kill_count - 1, {}, set()
        elif isinstance(step := random.choice(steps), str):
            model.answer_verdict(step)
        else:
            model.finish_verification(step, is_flaky=random.random() < 0.2)
    assert not model.entries
    expected = []
    for key in model.paths:
        if key not in model.broken and model.dependencies.get(key, set()) <= set(expected):
            expected.append(key)
    landed = model.tip.split()[1:]
    assert sorted(landed) == expected
    assert all(
        model.dependencies.get(key, set()) <= set(landed[:i]) for i, key in enumerate(landed)
    )
    assert model.blamed <= model.broken


def create_model(count, shared_paths="", **options):
    paths = {f"c{index}": frozenset([index, *shared_paths]) for index in range(count)}
    return QueueModel(paths, **options)


def test_correct_entries_share_one_verification():
    assert create_model(16).run_rounds(17) == 1


@pytest.mark.parametrize("culprit", range(16))
def test_others_land_within_four_rounds_despite_one_culprit(culprit):
    assert create_model(16, broken=frozenset({f"c{culprit}"})).run_rounds(16) <= 4


def test_entries_that_share_a_path_are_each_resolved_once_in_order():
    model = create_model(12, "x")
    model.run_rounds(13)
    assert model.tip.split()[1:] == list(model.paths)
    assert list(model.resolution_counts.values()) == [0, *[1] * 11]
