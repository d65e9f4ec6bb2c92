"""The names of Redis keys.

A record is kept under the namespace's prefix and the record's key, as in `{reach}:call:1`. The store's own keys have a
second colon after the prefix, as in `{reach}::leases`, so the two kinds never collide.
"""

OWN_KEYS = {
    "format": ":format",
    "index": ":index:",
    "queue": ":queue:",
    "places": ":places",
    "sizes": ":sizes",
    "delayed": ":delayed",
    "leases": ":leases",
    "receipts": ":receipts",
    "replicated": ":replicated",
}
"""What follows the prefix. Scripts see this as `layout`."""


class Layout:
    """The keys of one namespace, which share a hash tag."""

    def __init__(self, namespace: str, database: int) -> None:
        self.prefix = f"{{{namespace}}}:"
        self.format = self.prefix + OWN_KEYS["format"]
        self.replicated = self.prefix + OWN_KEYS["replicated"]
        self.channel = f"{self.prefix}:hints:{database}"  # channels are shared by all databases of a server

    def record(self, key: str) -> str:
        return self.prefix + key

    def index(self, name: str) -> str:
        return self.prefix + OWN_KEYS["index"] + name
