"""The base of the adapters for HTTP providers."""
