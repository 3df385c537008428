"""Notes what the Hub says of each model's name, so that it can be asked again later."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class HubAnswer:
    """How the name of a model on the Hub was resolved.

    Attributes:
        name: `ORG/NAME[@REVISION]`.
        files: The files that were asked for, in order.
        folder: The cache's folder of the commit, or `None` if that has none of the files.
        was_reached: Whether the Hub answered. If not, any file that the cache lacked counted as absent.
    """

    name: str
    files: list[str]
    folder: str | None
    was_reached: bool


_noted: ContextVar[list[HubAnswer] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_answers() -> Iterator[list[HubAnswer]]:
    """Yield a list that gets each new answer which this thread has within the block."""
    answers: list[HubAnswer] = []
    token = _noted.set(answers)
    try:
        yield answers
    finally:
        _noted.reset(token)


def note_answer(answer: HubAnswer) -> None:
    """Hand an answer to `noting_answers`, if that is under way."""
    answers = _noted.get()
    if answers is not None and answer not in answers:
        answers.append(answer)
