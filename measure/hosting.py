"""Run a function beside a remote device, while it calls back to the driver for what only that has.

A node cannot call a driver. So the driver asks for the guest's next request, and in the same call
brings the answer to its last.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias

from autotune.ir.errors import AutotuneError


class Unexpected(AutotuneError):
    """The answer to a posted request was not the one that the guest went on with."""


class Request(NamedTuple):
    """`notes` need no answer. With no `name` the guest has ended, and `content` is its result or error."""

    name: str
    content: Any
    notes: dict[str, Any]
    is_awaited: bool = True


class Answer(NamedTuple):
    """`news` is what the driver tells the guest unasked."""

    value: Any = None
    news: Any = ()


Exchange: TypeAlias = Callable[[Answer | None], Request]
# It takes its order, its device's pool, the cluster's devices, and the line.
Guest: TypeAlias = Callable[..., Any]


class Line:
    """The guest's end. Any of its threads may use it."""

    def __init__(self) -> None:
        self._requests, self._answers = SimpleQueue[Request](), SimpleQueue[Answer]()
        self._notes: dict[str, Any] = {}
        self._turn = threading.Lock()
        self._expected, self._is_astray = list[object](), False
        self.news: Any = ()

    def ask(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        with self._turn:
            self._check_posted()
            self._send(name, (arguments, keywords))
            return self._answer()

    def post(self, expected: object, name: str, *arguments: Any, **keywords: Any) -> None:
        """Send a request and go on. If its answer is not the `expected`, the next request raises."""
        with self._turn:
            self._check_posted()
            self._send(name, (arguments, keywords), is_awaited=False)
            self._expected.append(expected)

    def _check_posted(self) -> None:
        if self._expected and self._answer() != self._expected.pop():
            self._is_astray = True
        if self._is_astray:
            raise Unexpected

    def _answer(self) -> Any:
        value, self.news = self._answers.get()
        return value

    def tell(self, name: str, value: Any) -> None:
        """It goes with the next request, unless a newer one of that name replaces it."""
        self._notes[name] = value

    def _send(self, name: str, content: Any, is_awaited: bool = True) -> None:
        notes, self._notes = self._notes, {}
        self._requests.put(Request(name, content, notes, is_awaited))

    def start(self, work: Callable[[], object]) -> None:
        def run() -> None:
            with warnings.catch_warnings(record=True) as caught:
                try:
                    result = work()
                except BaseException as error:
                    result = error
            with self._turn:
                self._send("", (result, [each.message for each in caught]))

        threading.Thread(target=run, daemon=True).start()

    def exchange(self, answer: Answer | None) -> Request:
        if answer:
            self._answers.put(answer)
        return self._requests.get()


def serve(exchange: Exchange, find: Callable[[str], Any], news: Callable[[], Any]) -> Any:
    """Answer a guest until it ends, with the functions that `find` gives for names. Gives its result."""
    request = exchange(None)
    while True:
        value = (
            find(request.name)(*request.content[0], **request.content[1]) if request.name else None
        )
        for name, note in request.notes.items():
            find(name)(note)
        if not request.name:
            break
        request = exchange(Answer(value, news()))
    result, messages = request.content
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if isinstance(result, BaseException):
        raise result
    return result
