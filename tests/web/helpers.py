"""Asking for pages, and reading them as a browser's parser would."""

import json
from html.parser import HTMLParser
from urllib.parse import unquote

from fastapi.testclient import TestClient

from monitor.registry.database import Registry
from monitor.web.app import create_app

BASE = "/monitors/bot"
HOSTILE = """<script>alert(1)</script><img src=x onerror=alert(2)>"'&amp;{{7*7}}"""


def client_of(**options):
    return TestClient(create_app(Registry(), **options), "http://127.0.0.1:4318")


class Page(HTMLParser):
    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.elements, self._texts = [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._texts.append("" if tag == "mark" else " ")

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, attribute, **having):
        return [own[attribute] for _, own in self.elements if attribute in own and having.items() <= own.items()]

    @property
    def request_ids(self):
        return [unquote(value) for value in self.values("value", name="id")]

    @property
    def charts(self):
        """Each chart's layers by name, under the chart's label."""
        charts = {own["aria-label"]: json.loads(own["data-chart"]) for _, own in self.elements if "data-chart" in own}
        return {
            label.removesuffix(" over time"): chart | {layer["name"]: layer for layer in chart["layers"]}
            for label, chart in charts.items()
        }


def visit(client, address, status=200, **params):
    return Page(client.get(address, params=params or None), status)


def listed(client, address):
    """The ids on a page of logs and on all the older ones."""
    page = visit(client, address)
    return page.request_ids + [found for older in page.values("href", rel="next") for found in listed(client, older)]
