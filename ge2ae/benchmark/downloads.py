"""What a benchmark has to download of its named datasets. It is known for all of them before the first is fetched."""

from collections.abc import Sequence

from mmengine import Config

from ge2ae.data.sources.parse import parse_source
from ge2ae.data.sources.progress import format_size
from ge2ae.runs.named_data import NamedData, Pins, check_before_download, named_data, pin_data
from ge2ae.utils.logging import log


class Downloads:
    """The datasets of some recipes that the cache lacks. One that cannot be fetched is refused here."""

    def __init__(self, recipes: Sequence[Config]) -> None:
        self.recipes = recipes
        wanted = [dataset for recipe in recipes for dataset in named_data(recipe)]
        for recipe in recipes if wanted else ():
            check_before_download(recipe)
        self.lacking: list[NamedData] = []
        #: The bytes to fetch for each dataset, or `None` where its host does not say.
        self.sizes: dict[str, int | None] = {}
        measured: dict[str, int | None] = {}
        for dataset in wanted:
            request = repr((dataset.name, dataset.options))
            if request not in measured:
                measured[request] = _missing_bytes(dataset)
            if measured[request] != 0:
                self._add(dataset, measured[request])

    def _add(self, dataset: NamedData, size: int | None) -> None:
        self.lacking.append(dataset)
        configuration = dataset.options.get("config")
        title = f"{dataset.name} ({configuration})" if configuration else dataset.name
        known = self.sizes.get(title, 0)
        # Steps that choose other splits of one dataset mostly share its training files.
        self.sizes[title] = None if size is None or known is None else max(size, known)

    def fetch(self) -> None:
        """Say how much there is to fetch, fetch it, and pin it in the recipes."""
        for line in self.lines():
            log(line)
        self.lacking = []
        self.pin_what_is_there()

    def pin_what_is_there(self) -> None:
        """Pin the names in each recipe that is not held up. A name means one commit in all of them."""
        pins: Pins = {}
        for recipe in self.recipes:
            if not self.holds_up(recipe):
                pin_data(recipe, pins)

    def holds_up(self, recipe: Config) -> bool:
        """Tell whether a recipe needs a download that has not been made."""
        return any(dataset in self.lacking for dataset in named_data(recipe))

    def lines(self) -> list[str]:
        """Say how much there is to fetch, in all and of each dataset. That is nothing if the cache serves."""
        if not self.sizes:
            return []
        known = sum(filter(None, self.sizes.values()))
        total = format_size(known)
        if None in self.sizes.values():
            total = f"more than {total}" if known else _describe(None)
        return [f"To fetch: {total}.", *(f"  {title}: {_describe(size)}" for title, size in self.sizes.items())]


def _missing_bytes(dataset: NamedData) -> int | None:
    source = parse_source(dataset.name)
    return source.missing_bytes(dataset.options) if source else 0


def _describe(size: int | None) -> str:
    return "an unknown amount" if size is None else format_size(size)
