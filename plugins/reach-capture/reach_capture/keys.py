"""Keeps a request's key out of what is stored, and out of what a command is told."""

from collections.abc import Mapping

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_SHORTEST_SECRET = 12


class Keys:
    """A short key, such as "ollama", is a placeholder and also a word. It is taken only out of an error's message."""

    def __init__(self, *keys: str) -> None:
        self._keys = set(keys)

    @property
    def secrets(self) -> list[str]:
        return [key for key in self._keys if len(key) >= _SHORTEST_SECRET]

    def learn(self, headers: Mapping[str, str]) -> None:
        for name in _KEY_HEADERS:
            self._keys.update(headers.get(name, "").split()[-1:])  # without a scheme, such as "Bearer"

    def out_of_error(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "[key]")
        return text

    def out_of_text(self, text: str, instead: str = "[key]") -> str:
        for key in self.secrets:
            text = text.replace(key, instead)
        return text

    def out_of_bytes(self, data: bytes) -> bytes:
        for key in self.secrets:
            data = data.replace(key.encode(), b"[key]")
        return data
