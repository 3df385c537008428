"""Fetches a named dataset for all ranks of a run, so that they read one commit."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial

from torch import distributed

from ge2ae.data.options import check_data
from ge2ae.data.sources.parse import is_named, parse_source
from ge2ae.utils.errors import UserError
from ge2ae.utils.values import drop_none

#: A download may outlast any timeout that suits training. A rank that dies is still noticed at once.
DOWNLOAD_TIMEOUT = timedelta(days=7)

_pinned_in_process: dict[str, str] = {}


def fetch_on_all_ranks(name: str, options: Mapping[str, object]) -> str:
    """Fetch a dataset, and return its pinned source. Every rank must call this.

    Rank 0 resolves the name and downloads. The others then find that in the cache, or fetch it once for their node.
    """
    if not (distributed.is_initialized() and distributed.get_world_size() > 1):
        return _fetch(name, options)
    group = distributed.new_group(backend="gloo", timeout=DOWNLOAD_TIMEOUT)
    assert isinstance(group, distributed.ProcessGroup), "every rank is a member"
    is_first = distributed.get_rank() == 0
    pinned = _first_ranks_result(partial(_fetch, name, options) if is_first else str, group)
    return _first_ranks_result(partial(_fetch, pinned, options), group)


def pinned_in_process(labels: str, root: str, options: Mapping[str, object]) -> str:
    """Pin a name once for this process, so that the splits of a config which nobody has planned are of one commit."""
    if not is_named(root):
        return root
    if root not in _pinned_in_process:
        check_data(root, options, labels)
        _pinned_in_process[root] = fetch_on_all_ranks(root, drop_none(options))
    return _pinned_in_process[root]


def _fetch(name: str, options: Mapping[str, object]) -> str:
    source = parse_source(name)
    return source.fetch(options).source if source else name


def _first_ranks_result(action: Callable[[], str], group: distributed.ProcessGroup) -> str:
    """Call each rank's `action` and wait for all. The `UserError` of any rank is raised on every one."""
    own: str | UserError
    try:
        own = action()
    except UserError as error:
        own = error
    outcomes = [own] * distributed.get_world_size()
    distributed.all_gather_object(outcomes, own, group)
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return str(outcomes[0])
