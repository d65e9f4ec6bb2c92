"""Which proxy the environment names for one server.

Left to itself, the SDKs' HTTP client sets up every proxy that it finds, and fails on one that it does not know even
if no request would go through it.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from reach_core import ModelAccessDenied


def proxy_for(url: str) -> str | None:
    """The proxy's URL, or `None` to connect directly."""
    server, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(server.scheme) or proxies.get("all")
    if not proxy or any(_covers(entry.strip().lower(), server) for entry in proxies.get("no", "").split(",")):
        return None
    scheme, _, address = proxy.rpartition("://")
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme.lower())  # desktops write socks://
    if scheme not in ("http", "https", "socks5", "socks5h"):
        raise ModelAccessDenied(
            f"the proxy for {server.hostname} is not an HTTP or SOCKS5 one: "
            f"change {server.scheme.upper()}_PROXY or ALL_PROXY, or add the host to NO_PROXY"
        )
    return f"{scheme}://{address}"


def _covers(entry: str, server: SplitResult) -> bool:
    """Whether an entry of NO_PROXY, which is `*`, an address, a network or a domain, stands for the server."""
    if entry == "*":
        return True
    host, entry = server.hostname or "", entry.rpartition("://")[2]
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return f".{host}".endswith(domain) or f".{server.netloc.lower()}".endswith(domain)
