"""How large and how old each capture is, and which must go."""

from collections.abc import Iterator, Set
from contextlib import suppress

from msprof_agent import clock
from msprof_agent.errors import Error
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status


class Retention:
    """Knows the size and the age of each capture, and measures again only those that have changed."""

    def __init__(self, store: Store, keep_age: float | None, keep_size: int | None) -> None:
        self._store = store
        self._keep_age = keep_age
        self._keep_size = keep_size
        self._sizes: dict[str, int] = {}
        self._outdated: set[str] = set()
        self.created_at: dict[str, float] = {}

    def outdate(self, capture: str) -> None:
        self._outdated.add(capture)

    def forget(self, capture: str) -> int:
        """Drop a deleted capture, and return the size that it had."""
        self.created_at.pop(capture, None)
        return self._sizes.pop(capture, 0)

    def measure(self, grown: Set[str]) -> int:
        """Return the store's size. It reads the disk, so call it on a thread."""
        sizes = {}
        created_at = {}
        for name in self._store.captures():
            has_changed = name in grown or name in self._outdated or name not in self._sizes
            self._outdated.discard(name)
            with suppress(Error, OSError):  # It was deleted just now, or is a stray folder.
                created_at[name] = self.created_at.get(name) or read_status(self._store, name).created_at
                sizes[name] = self._store.size(name) if has_changed else self._sizes.get(name, 0)
        self._sizes = sizes
        self.created_at = created_at
        return sum(sizes.values())

    def surplus(self) -> Iterator[str]:
        """Yield the captures to delete, oldest first. Each is judged once the one before has gone or stayed.

        The newest is never deleted for the store's size.
        """
        by_age = sorted(self.created_at.items(), key=lambda pair: pair[1])
        for name, created_at in by_age:
            is_too_old = self._keep_age is not None and clock.now() - created_at > self._keep_age
            is_too_much = self._keep_size is not None and sum(self._sizes.values()) > self._keep_size
            if is_too_old or (is_too_much and name != by_age[-1][0]):
                yield name
