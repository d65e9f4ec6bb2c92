"""Requests that someone else sends, such as a provider's SDK."""
