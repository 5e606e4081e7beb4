"""The bound on accepted work, in bytes, shared so that no client can take it all."""

from collections import Counter
from collections.abc import Hashable

from ..errors import Busy

OVERHEAD = 256 * 1024  # charged for every request, which bounds their number as well


class Admission:
    """A client may hold no more than it leaves free, and so may submitted work as a whole. Socket thread only."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.bytes, self.requests = capacity, 0, 0
        self._held: Counter[Hashable] = Counter()

    def admit(self, owners: tuple[Hashable, ...], size: int) -> None:
        left = self.capacity - self.bytes - size - OVERHEAD
        if self.requests and any(self._held[owner] > left for owner in owners):
            raise Busy("the queue is full: try again shortly")
        self._charge(owners, size + OVERHEAD, 1)

    def release(self, owners: tuple[Hashable, ...], size: int) -> None:
        self._charge(owners, -size - OVERHEAD, -1)

    def _charge(self, owners: tuple[Hashable, ...], size: int, requests: int) -> None:
        self.bytes += size
        self.requests += requests
        for owner in owners:
            self._held[owner] += size
            if not self._held[owner]:
                del self._held[owner]
