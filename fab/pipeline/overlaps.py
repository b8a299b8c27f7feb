"""Which changes must not be worked on at the same time."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain

from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change
from fab.change.write_set import OverlapKind, WriteSet, check_overlap, read_write_set
from fab.execution.options import RunOptions
from supervisor.errors import FabError


class WriteSetOverlaps:
    """The overlaps that matter to a run with `options` and `jobs`.

    Declared write sets matter if the run lands. If changes share a tree, inferred ones do too,
    since no merge will reconcile the edits.
    """

    def __init__(self, options: RunOptions, jobs: int) -> None:
        self._is_tree_shared = options.in_place and jobs > 1
        self._is_relevant = options.land or self._is_tree_shared
        self._get_write_set = cache(self._read_write_set)

    def find_overlap(self, change: Change, *others: Iterable[Change]) -> str:
        """Return why `change` must wait for one of `others`, or "" if it need not."""
        if self._is_relevant and (write_set := self._get_write_set(change)):
            for other in chain(*others):
                if other_set := self._get_write_set(other):
                    overlap = check_overlap(write_set, other_set)
                    if overlap.kind is OverlapKind.OVERLAP:
                        return f"its write set overlaps that of {other.id} in {overlap.common_path}"
        return ""

    def _read_write_set(self, change: Change) -> WriteSet | None:
        # One that cannot be read is reported by the gate after its apply.
        with suppress(FabError, OSError):
            write_set = read_write_set(get_current_instance(change))
            return write_set if write_set.is_declared or self._is_tree_shared else None
        return None
