"""Records the planner's notes and warnings, so that a benchmark which skips the planning can say them again."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ge2ae.utils.logging import logger

#: A level of `logging`, and a text.
Message = tuple[int, str]

_messages: ContextVar[list[Message] | None] = ContextVar("messages", default=None)


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (messages := _messages.get()) is not None:
            messages.append((record.levelno, record.getMessage()))


@contextmanager
def recording() -> Iterator[list[Message]]:
    """Yield a list that gets what this thread logs within the block, without the details."""
    messages: list[Message] = []
    recorder = _Recorder(logging.INFO)
    logger.addHandler(recorder)
    try:
        with _into(messages):
            yield messages
    finally:
        logger.removeHandler(recorder)


@contextmanager
def off_the_record() -> Iterator[None]:
    """Record nothing within the block, whose messages hold for this time alone."""
    with _into(None):
        yield


def replay(messages: Iterable[Message]) -> None:
    """Log recorded messages again."""
    for level, text in messages:
        logger.log(level, text)


@contextmanager
def _into(messages: list[Message] | None) -> Iterator[None]:
    token = _messages.set(messages)
    try:
        yield
    finally:
        _messages.reset(token)
