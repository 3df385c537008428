"""Which interface gloo listens on. Every address here is one of this machine's, or is never connected to."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

from ge2ae.compat import distributed, gloo_interface

import psutil
import pytest
import torch

from ge2ae.utils.errors import UserError
from tests.helpers.processes import Ranks

VARIABLE = "GLOO_SOCKET_IFNAME"
FIRST_NODE = {"lo": ["127.0.0.1"], "docker0": ["172.17.0.1"], "eth0": ["10.0.0.1"], "ib0": ["10.1.0.1"]}


def own_interface():
    """Return an interface of this machine and its address, by preference not loopback."""
    running = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    found = [(name, each) for name in running for each in psutil.net_if_addrs().get(name, [])]
    pairs = [(name, each.address) for name, each in found if each.family == socket.AF_INET]
    return min(pairs, key=lambda pair: pair[1].startswith("127."))


def join(arguments):
    """Join as a node whose hosts file gives the first node's name the address that is passed for this rank."""
    folder, backend, interface, *addresses = arguments[:5]
    rank = int(os.environ["RANK"])
    os.environ |= {"MASTER_ADDR": addresses[rank], VARIABLE: interface}
    os.environ.pop("NCCL_SOCKET_IFNAME", None)
    if backend == "nccl":  # The default group stands in for NCCL, which finds the network by itself.
        torch.distributed.init_process_group("gloo")
        torch.distributed.get_backend = lambda: "nccl"
    before = set(psutil.Process().net_connections("tcp"))
    try:
        distributed.join_process_group("pytorch", timedelta(seconds=60))
        torch.distributed.barrier(distributed.host_group())
        opened = set(psutil.Process().net_connections("tcp")) - before
        listening = {each.laddr.ip for each in opened if each.status == psutil.CONN_LISTEN} - {"::", "0.0.0.0"}
        outcome = " ".join([os.environ[VARIABLE], *listening])
        torch.distributed.barrier(distributed.host_group())
    except UserError as error:
        outcome = str(error)
        Path(folder, f"failed{rank}").touch()
        while len(list(Path(folder).glob("failed*"))) < 2:  # The first rank keeps the store.
            os.sched_yield()
    Path(folder, str(rank)).write_text(outcome)
    os._exit(0)


@pytest.fixture
def joined(tmp_path):
    def outcomes(*arguments):
        with Ranks(2, tmp_path, *arguments, main=join) as ranks:
            assert ranks.statuses() == [0, 0]
        return [(tmp_path / str(rank)).read_text() for rank in (0, 1)]

    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_first_node_that_takes_its_name_for_loopback_listens_where_the_others_find_it(backend, joined):
    name, address = own_interface()
    outcomes = joined(backend, "", "127.0.1.1", address)
    assert address.startswith("127.") or outcomes == [f"{name} {address}"] * 2


@pytest.mark.slow
def test_a_wrong_interface_is_explained_and_the_users_own_is_kept(joined):
    addresses = ["127.0.0.1", own_interface()[1]]
    for message in joined("gloo", "missing0", *addresses):
        assert "over gloo through missing0" in message
        assert f"set {VARIABLE} to" in message
        assert "lo" in message.rpartition("This one has: ")[2].rstrip(".").split(", ")
    assert joined("gloo", "lo", *addresses) == ["lo 127.0.0.1"] * 2


def test_gloo_still_listens_at_the_address_of_the_hosts_name(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    before = set(psutil.Process().net_connections("tcp"))
    group = torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1)
    listening = {each.laddr.ip for each in set(psutil.Process().net_connections("tcp")) - before}
    del group
    try:
        named = {each[4][0] for each in socket.getaddrinfo(socket.gethostname(), None)}
    except OSError:
        named = set()
    assert len(listening) == 1
    assert listening <= named | {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("for_nccl", "expected"),
    [
        ("", "eth0"),
        ("ib", "ib0"),
        ("ib,eth", "eth0"),
        ("=ib0", "ib0"),
        ("=ib", "eth0"),
        ("^docker,lo", "eth0"),
        ("^=eth0,docker0", "ib0"),
    ],
)
def test_the_first_node_takes_the_interface_at_which_it_is_found_unless_nccl_is_kept_off_it(
    for_nccl, expected, monkeypatch
):
    routes = {"node1": ("", ""), "10.0.0.1": ("10.0.0.1", "10.0.0.1")}
    monkeypatch.setattr(os, "environ", {"MASTER_ADDR": "node1", "NCCL_SOCKET_IFNAME": for_nccl})
    monkeypatch.setattr(gloo_interface, "_interfaces", lambda: FIRST_NODE)
    monkeypatch.setattr(gloo_interface, "_route_to", routes.get)
    store = torch.distributed.HashStore()
    store.set(gloo_interface.KEY.format(rank=1), "10.0.0.1")
    with gloo_interface.gloo_interface(store, 0, 2):
        assert os.environ[VARIABLE] == expected


def test_on_one_node_gloo_keeps_its_own_choice(monkeypatch):
    monkeypatch.setattr(os, "environ", {"MASTER_ADDR": "127.0.0.1", "NCCL_SOCKET_IFNAME": "eth"})
    store = torch.distributed.HashStore()

    def variable(rank):
        with gloo_interface.gloo_interface(store, rank, 2):
            return os.environ.get(VARIABLE)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(variable, (0, 1))) == [None, None]
