"""Who is let in."""

import pytest
import requests

from monitor import get_monitor, list_monitors
from monitor.web.inputs import LARGEST_FORM_BYTES, own_page
from tests.helpers import NAME, watch
from tests.processes import serving
from tests.web.helpers import BASE, client_of, visit

TOKEN = "a-token-of-some-length"
BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:4318", 200), ("[::1]:9", 200), ("evil.example", 403), ("127.0.0.1.evil.example", 403), ("", 403)],
)
def test_without_a_token_only_loopback_names_are_answered(client, host, status):
    assert client.get("/", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    "headers", [{"origin": "http://127.0.0.1:9999"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}]
)
def test_another_sites_page_changes_nothing(client, headers):
    watch(None)
    assert client.post(f"{BASE}/pause", headers=headers).status_code == 403
    assert client.post("/v1/traces", json={}, headers=headers).status_code == 403
    assert not get_monitor(NAME).monitoring_config["paused"]
    client.post(f"{BASE}/pause", headers={"origin": "http://127.0.0.1:4318"})
    assert get_monitor(NAME).monitoring_config["paused"]


def test_a_link_from_elsewhere_opens_a_page_but_runs_no_sql(client):
    client.headers.update({"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"})
    for address in ("/sql", "/sql.csv"):
        page = visit(client, address, sql="select 111 * 3")
        assert "press Run" in page.text
        assert "333" not in page.text


def test_every_route_needs_the_token():
    watch(None)
    client = client_of(token=TOKEN)
    routes = client.app.openapi()["paths"]
    assert len(routes) > 20
    for path, methods in routes.items():
        if path not in ("/sign-in", "/healthz", "/static/{name}"):
            for method in methods:
                assert client.request(method, path.replace("{name}", NAME)).status_code == 401, path
    assert client.get("/", headers={"authorization": "Bearer wrong"}).status_code == 401
    assert client.get("/", headers=BEARER | {"host": "monitor.example"}).status_code == 200
    assert client.post("/v1/traces", json={}, headers=BEARER).status_code == 200
    assert list(client.get("/healthz").json()) == ["status"]


def test_a_session_lasts_until_it_expires_or_is_ended(travel):
    client = client_of(token=TOKEN)
    asked = client.get("/sql?x=1", headers={"accept": "text/html"})
    assert asked.url.path == "/sign-in"
    assert client.post("/sign-in", data={"token": "wrong é"}).status_code == 403

    def sign_in():
        return client.post("/sign-in", data={"token": TOKEN, "next": asked.url.params["next"]})

    signed = sign_in()
    assert (signed.status_code, signed.url.raw_path) == (200, b"/sql?x=1")
    assert "HttpOnly" in signed.history[0].headers["set-cookie"]
    assert TOKEN not in signed.history[0].headers["set-cookie"]
    cookie = {"cookie": f"monitor_session={client.cookies['monitor_session']}"}
    assert client_of(token=TOKEN).get("/", headers=cookie).status_code == 200
    assert client_of(token=TOKEN + "2").get("/", headers=cookie).status_code == 401
    travel(days=8)
    assert client.get("/").status_code == 401
    sign_in()
    client.post("/sign-out")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("address", ["//evil.example", "/\\evil.example", "https://evil.example", "/\t/x", "", None])
def test_redirects_stay_on_this_server(address):
    assert own_page(address) == "/"


def test_every_answer_carries_the_policy(client):
    for address in ("/", "/nowhere", "/static/pages.css", "/static/..%2Fapp.py", "/monitors/none"):
        policy = client.get(address).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert client.get("/static/..%2Fapp.py").status_code == 404


def test_a_huge_form_is_refused(client):
    assert client.post("/sign-in", content=b"x" * (LARGEST_FORM_BYTES + 1)).status_code == 413


@pytest.mark.parametrize(("token", "why"), [("", "set MONITOR_TOKEN"), ("short", "16 or more")])
def test_serving_to_other_machines_needs_a_long_token(cli, monkeypatch, token, why):
    monkeypatch.setenv("MONITOR_TOKEN", token)
    monkeypatch.setattr("monitor.web.server._listen", lambda *_: pytest.fail("it listened"))
    result = cli("serve", "--host", "0.0.0.0")
    assert result.code != 0
    assert why in result.err


@pytest.mark.slow
def test_the_daemon_asks_for_its_token(tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_TOKEN", TOKEN)
    with serving(tmp_path) as daemon:
        assert requests.post(f"{daemon.url}/v1/traces", json={}, timeout=60).status_code == 401
        assert requests.get(daemon.url, headers=BEARER, timeout=60).status_code == 200
    assert TOKEN not in daemon.log.read_text()
    assert list_monitors() == []
