"""The names of keys. A record's is the prefix and its own; the store's other keys have a second colon."""

OWN_KEYS = {
    "format": ":format",
    "index": ":index:",
    "queue": ":queue:",
    "places": ":places",
    "sizes": ":sizes",
    "delayed": ":delayed",
    "leases": ":leases",
    "receipts": ":receipts",
}
"""What follows the prefix. Scripts see this as `layout`."""


class Layout:
    """The keys of one namespace, which share a hash tag."""

    def __init__(self, namespace: str, database: int) -> None:
        self.prefix = f"{{{namespace}}}:"
        self.format = self.prefix + OWN_KEYS["format"]
        self.channel = f"{self.prefix}:hints:{database}"  # channels are shared by all databases of a server

    def record(self, key: str) -> str:
        return self.prefix + key

    def index(self, name: str) -> str:
        return self.prefix + OWN_KEYS["index"] + name
