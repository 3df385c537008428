"""Defect: gloo listens at the address of the host's name, which is often 127.0.1.1, where no other node finds it."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torch.distributed import DistStoreError, Store

from ge2ae.utils.errors import UserError

VARIABLE = "GLOO_SOCKET_IFNAME"
#: Where each rank leaves the address at which it finds the first node.
KEY = "ge2ae/first-node/{rank}"


@contextmanager
def gloo_interface(store: Store, rank: int, ranks: int) -> Iterator[None]:
    """Let a gloo group that is made in the block use the network between the nodes, and explain its failure.

    Every rank must enter it. The user's own `GLOO_SOCKET_IFNAME` stays, and so does gloo's choice on loopback.
    """
    address = _address_between_nodes(store, rank, ranks)
    if address and not os.environ.get(VARIABLE) and (name := _choose_interface(address)):
        os.environ[VARIABLE] = name
    try:
        yield
    except DistStoreError:  # A rank has not come, which no interface mends.
        raise
    except RuntimeError as error:
        used = os.environ.get(VARIABLE) or "the address of its host's name"
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Rank {rank} on {socket.gethostname()} cannot reach the other ranks over gloo through {used} ({cause}). "
            f"On each node, set {VARIABLE} to the interface that connects the nodes. "
            f"This one has: {', '.join(_interfaces())}."
        ) from error


def _address_between_nodes(store: Store, rank: int, ranks: int) -> str:
    """Return this node's address on the way to `MASTER_ADDR`, or nothing if all ranks find that on loopback."""
    own, first_node = _route_to(os.environ.get("MASTER_ADDR", "localhost"))
    store.set(KEY.format(rank=rank), first_node)
    if own:
        return own
    # The first node may resolve its own name to loopback. The others know where they find it.
    addresses = store.multi_get([KEY.format(rank=each) for each in range(ranks)])
    return next((_route_to(address.decode())[0] for address in addresses if address), "")


def _route_to(host: str) -> tuple[str, str]:
    """Return the addresses at this end and the other of the way to a host. Both are empty for loopback, or no way."""
    try:
        candidates = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    except OSError:
        return "", ""
    for family, kind, _, _, address in candidates:
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(address)  # For UDP this only asks the routing table, and sends nothing.
            own = probe.getsockname()[0]
            if not ipaddress.ip_address(own).is_loopback:
                return own, str(address[0])
    return "", ""


def _choose_interface(address: str) -> str | None:
    """Return the interface that has `address`, or if `NCCL_SOCKET_IFNAME` rules that out, the first that it allows."""
    interfaces = _interfaces()
    routed = next((name for name, addresses in interfaces.items() if address in addresses), None)
    outward = [name for name, addresses in interfaces.items() if not ipaddress.ip_address(addresses[0]).is_loopback]
    allowed = list(filter(_is_allowed_for_nccl, outward))
    return routed if routed in allowed or not allowed else allowed[0]


def _is_allowed_for_nccl(name: str) -> bool:
    """Apply `NCCL_SOCKET_IFNAME`: a list of prefixes, or after `=` of whole names, which a leading `^` excludes."""
    setting = os.environ.get("NCCL_SOCKET_IFNAME", "")
    listed = setting.removeprefix("^")
    entries = tuple(filter(None, listed.removeprefix("=").split(",")))
    is_listed = name in entries if listed.startswith("=") else name.startswith(entries)
    return not entries or is_listed != setting.startswith("^")


def _interfaces() -> dict[str, list[str]]:
    """Return the IP addresses of each interface that has any."""
    import psutil  # Only a run over several nodes needs it.

    families = (socket.AF_INET, socket.AF_INET6)
    addresses = {
        name: [each.address.partition("%")[0] for each in listed if each.family in families]
        for name, listed in psutil.net_if_addrs().items()
    }
    return {name: listed for name, listed in addresses.items() if listed}
