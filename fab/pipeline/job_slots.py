"""The limit on how many changes a run works on at once."""

from collections.abc import Callable

import anyio


class JobSlots:
    """The changes that hold one of a run's slots. `wake` is called when that may change."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.holders: set[str] = set()
        self._wake = wake
        self._requests: dict[str, anyio.Event] = {}

    def release_slot(self, key: str) -> None:
        """Free the slot of the change `key`, if it has one."""
        self.holders.discard(key)
        self._wake()

    async def acquire_slot(self, key: str) -> None:
        """Wait for a slot for the change `key`, ahead of the changes that have not started."""
        if key not in self.holders:
            self._requests[key] = is_granted = anyio.Event()
            self._wake()
            try:
                await is_granted.wait()
            finally:
                self._requests.pop(key, None)

    def grant_requests(self, limit: int) -> int:
        """Give out slots until `limit` are held, and return the number that remain free."""
        for key in list(self._requests)[: max(0, limit - len(self.holders))]:
            self.holders.add(key)
            self._requests.pop(key).set()
        return max(0, limit - len(self.holders))
