"""Follows the advice in a message. `python -m tests.helpers.advice` lists the messages that no test follows."""

import ast
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from ge2ae.data.options import OPTION_NAMES
from ge2ae.encoders.spec import OPTIONS
from ge2ae.utils.errors import UserError

ROOT = Path(__file__).parents[2]
NAMES = "|".join([*OPTION_NAMES, *OPTIONS])
SETTING = re.compile(rf"""(?<![\w-])({NAMES})=('[^']*'|"[^"]*"|\S+?)(?=[.,;)]*(?:\s|$))""")
NAMES_AN_OPTION = re.compile(rf"(?<![\w-])(?:{NAMES})=|(?<!\S)--[a-z]")


@dataclass(frozen=True)
class Advice:
    """A message that names an option, by some of its fixed words. They must be a literal, and in one string of it."""

    words: str

    def in_text(self, text):
        """Check that a text has this message, and return the options that it names. The first of a name counts."""
        text = text if isinstance(text, str) else "\n".join(text)
        lines = [line for line in text.splitlines() if self.words in line]
        assert lines, f"{self.words!r} is not in {text!r}"
        return {name: shlex.split(value)[0] for name, value in reversed(SETTING.findall(lines[0]))}

    def refusing(self, action, *arguments, **keywords):
        """Check that a call is refused with this message, and return the options that it names."""
        with pytest.raises(UserError) as caught:
            action(*arguments, **keywords)
        return self.in_text(str(caught.value))


def messages_with_advice():
    """Yield the place and the text of each message that names an option, with `{}` for what is filled in."""
    for path in sorted((ROOT / "ge2ae").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}  # Docstrings.
        skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        skipped |= {part for node in nodes if _is_help(node) for part in ast.walk(node)}
        for node in nodes:
            text = "" if node in skipped else _text(node)
            if NAMES_AN_OPTION.search(text) and text.count(" ") > 2:
                yield f"{path.relative_to(ROOT)}:{node.lineno}", text


def followed_words():
    """Return the words of every `Advice` in the tests."""
    nodes = (node for path in (ROOT / "tests").rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    calls = (node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Advice")
    return {_text(call.args[0]) for call in calls} - {""}


def unfollowed():
    """Return the messages that no `Advice` picks out. Words that fit two different messages pick out neither."""
    messages = list(messages_with_advice())
    texts = {text for _, text in messages}
    fits = ([words] if words in texts else [text for text in texts if words in text] for words in followed_words())
    followed = {found[0] for found in fits if len(found) == 1}
    return [(place, text) for place, text in messages if text not in followed]


def _is_help(node):
    return isinstance(node, ast.keyword) and node.arg in ("help", "description", "epilog")


def _text(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


if __name__ == "__main__":
    for place, text in unfollowed():
        print(place, text)
