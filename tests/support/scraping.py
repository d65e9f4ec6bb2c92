"""Reads a `/metrics` page as Prometheus does."""

import asyncio
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of a metric's samples that have these labels, or `None` if it has none."""
        values = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None


async def scrape(port):
    """An empty scrape while nothing listens."""
    return Scrape(await asyncio.to_thread(_get, port))


async def scraped(port, name, value, **labels):
    found = await scrape(port)
    return found if found(name, **labels) == value else None


def _get(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=20)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        text = response.read().decode()
        assert response.status == 200, text
        return text
    except (ConnectionError, HTTPException):
        return ""
    finally:
        connection.close()
