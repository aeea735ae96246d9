import os
import socket

import pytest
from mirror import MirrorServer

from stormgen.sources import http_client


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    """Give each test its own loopback server and cache, with no credentials and no other network access."""
    server = MirrorServer()
    blocked_addresses = []
    original_getaddrinfo = socket.getaddrinfo

    def resolve_only_mirror(host, port, *args, **options):
        if (host, port) != server.server_address:
            blocked_addresses.append((host, port))
            raise AssertionError(f"A test tried to reach {host}:{port}.")
        return original_getaddrinfo(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_only_mirror)
    for name in list(os.environ):
        if name.startswith("EARTHDATA_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("STORMGEN_MIRROR", server.url)
    monkeypatch.setenv("STORMGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(http_client, "INITIAL_BACKOFF_S", 0.001)
    yield server
    server.shutdown()
    server.server_close()
    assert not blocked_addresses
