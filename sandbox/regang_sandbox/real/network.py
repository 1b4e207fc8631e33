"""The private network of real nodes: a bridge in a network namespace that has no way out.

The control plane runs in that namespace, at the gateway's address. Each node has a namespace of its
own on the bridge, and the gateway routes each node's range of pod addresses to it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from regang_sandbox.real import host

BRIDGE = "nodes"
GATEWAY = "10.250.0.1"
POD_RANGE = "10.244.0.0/16"


@dataclass(frozen=True)
class Port:
    """One node's place on the bridge."""

    number: int

    @property
    def link(self) -> str:
        return f"port{self.number}"

    @property
    def address(self) -> str:
        return f"10.250.0.{self.number + 10}"

    @property
    def pod_range(self) -> str:
        return f"10.244.{self.number}.0/24"

    def route(self) -> None:
        host.run("ip", "route", "replace", self.pod_range, "via", self.address)

    def unplug(self) -> None:
        host.run("ip", "link", "delete", self.link)


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread into a new namespace, with the threads and programs that it then starts.

    Nothing needs to be removed: the kernel ends the namespace with the last of them.
    """
    with Path("/proc/thread-self/ns/net").open() as outside:
        os.unshare(os.CLONE_NEWNET)
        try:
            host.run("ip", "link", "set", "lo", "up")
            # A bridge without an address of its own borrows a port's, and loses it with that port.
            host.run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
            host.run("ip", "address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
            host.run("ip", "link", "set", BRIDGE, "up")
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
            yield
        finally:
            os.setns(outside, os.CLONE_NEWNET)
