"""Let the writes of many threads share a commit, which waits for the disk however little it holds."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sql

# It writes several items at once, and gives a result for each.
Write: TypeAlias = Callable[[sql.Connection, Sequence[Any]], Sequence[Any]]
Transaction: TypeAlias = Callable[[], AbstractContextManager[sql.Connection]]


class _Waiting(NamedTuple):
    write: Write
    item: Any
    result: Future[Any]


def one_by_one(connection: sql.Connection, operations: Sequence[Any]) -> Sequence[Any]:
    """The `Write` for items that are functions of the connection."""
    return [operation(connection) for operation in operations]


class SharedCommits:
    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []
        self._lock, self.is_busy = threading.Lock(), False

    def write(self, transaction: Transaction, write: Write, item: Any) -> Any:
        """Give the item's result once it is committed."""
        with self._lock:
            self._waiting.append(own := _Waiting(write, item, Future()))
            is_first, self.is_busy = not self.is_busy, True
        if is_first and self._commit(transaction):
            # Others have come meanwhile, and this thread's device must not wait for them.
            threading.Thread(target=self._commit_all, args=(transaction,), daemon=True).start()
        return own.result.result()

    def _commit_all(self, transaction: Transaction) -> None:
        while self._commit(transaction):
            pass

    def _commit(self, transaction: Transaction) -> bool:
        """Returns whether more are waiting."""
        with self._lock:
            batch, self._waiting = self._waiting, []
        try:
            results: list[tuple[_Waiting, Any]] = []
            with transaction() as connection:
                for write in dict.fromkeys(each.write for each in batch):
                    alike = [each for each in batch if each.write is write]
                    results += zip(alike, write(connection, [a.item for a in alike]), strict=True)
        except BaseException as error:  # each thread raises it in its turn
            for each in batch:
                each.result.set_exception(error)
        else:
            for each, result in results:
                each.result.set_result(result)
        with self._lock:
            self.is_busy = bool(self._waiting)
            return self.is_busy
