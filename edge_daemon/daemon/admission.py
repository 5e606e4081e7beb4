"""The bound on accepted work, in bytes, shared so that no client can take it all. Socket thread only."""

from collections import Counter
from collections.abc import Hashable

from ..errors import Busy

OVERHEAD = 256 * 1024  # charged for every request, which bounds their number as well


class Admission:
    """An owner may hold no more than it leaves free. A request that is alone is always admitted."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.bytes, self.requests = capacity, 0, 0
        self.held: Counter[Hashable] = Counter()


class Ticket:
    """One request's share. Its owners are its client, and any class of work that is limited as a whole."""

    def __init__(self, admission: Admission, *owners: Hashable) -> None:
        self._admission, self._owners, self._size = admission, owners, 0

    def hold(self, size: int) -> None:
        """Hold `size` bytes in all. If they do not fit, hold nothing and raise Busy."""
        if size + OVERHEAD <= self._size:
            return
        self.release()
        admission = self._admission
        left = admission.capacity - admission.bytes - size - OVERHEAD
        if admission.requests and any(admission.held[owner] > left for owner in self._owners):
            raise Busy("the queue is full: try again shortly")
        self._size = size + OVERHEAD
        self._charge(1)

    def release(self) -> None:
        if self._size:
            self._charge(-1)
            self._size = 0

    def _charge(self, sign: int) -> None:
        admission = self._admission
        admission.requests += sign
        admission.bytes += sign * self._size
        for owner in self._owners:
            admission.held[owner] += sign * self._size
            if not admission.held[owner]:
                del admission.held[owner]
