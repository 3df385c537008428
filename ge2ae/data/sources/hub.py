"""A dataset of the Hugging Face Hub, as `hf:ORG/NAME[@REVISION]` names it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from ge2ae.data.sources.types import Fetched
from ge2ae.utils.errors import DataError

if TYPE_CHECKING:
    from ge2ae.data.sources.hub_cache import Repository

ADDRESS = re.compile(r"(?P<repository>\w[\w.-]*/(?P<name>\w[\w.-]*))(@(?P<revision>\S+))?", re.ASCII)


class HubDataset:
    """A repository of the Hub as a `Source`. Its revision is resolved once, when it is first needed.

    Args:
        text: `ORG/NAME[@REVISION]`.
        name: The dataset's name on a leaderboard, in place of `NAME`.
    """

    def __init__(self, text: str, name: str | None = None) -> None:
        address = ADDRESS.fullmatch(text)
        if not address:
            raise DataError(f"hf:{text} is no dataset's name on the Hub. Write hf:ORG/NAME or hf:ORG/NAME@REVISION.")
        self.repository = address["repository"]
        self.revision = address["revision"] or ""
        self.name = name or address["name"]

    def is_cached(self, options: Mapping[str, object]) -> bool:
        """Tell whether `fetch` would download nothing. Of a revision that is a commit, it asks no server."""
        from ge2ae.data.sources.hub_card import CARD_FILES

        repository = self._cached
        if repository.stored_files() is None:
            return False
        has_card = all(repository.has(name) for name in CARD_FILES if name in repository.files)
        with suppress(DataError):  # What cannot be read has not been fetched.
            return has_card and self.missing_bytes(options) == 0
        return False

    def missing_bytes(self, options: Mapping[str, object]) -> int | None:
        """Return how much `fetch` would download, or `None` if the Hub cannot be asked. It fetches the card."""
        from ge2ae.data.sources.hub_view import View
        from ge2ae.utils.hub import is_outage

        with self._cached.asked.explaining_errors():
            try:
                return View(self._cached, self.name, options).missing_bytes()
            except Exception as error:
                if not is_outage(error):
                    raise
                return None

    def fetch(self, options: Mapping[str, object]) -> Fetched:
        """Download the splits that these data options need, unless the cache has them."""
        from ge2ae.data.sources.hub_view import View

        with self._cached.asked.explaining_errors():
            folder = View(self._cached, self.name, options).fetch()
            self._cached.remember_commit()
        return Fetched(folder, f"hf:{self.repository}@{self._cached.commit}", dict(options))

    @cached_property
    def _cached(self) -> "Repository":
        from ge2ae.data.sources.hub_cache import Repository  # Only here, since a name alone must be quick to check.

        return Repository(self.repository, self.revision)
