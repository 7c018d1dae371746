import base64
import email
import email.policy
import hmac
import json
import logging
import socket
from typing import Annotated

import pytest
import requests
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from monitor import ConfigError
from monitor.alerts import channels, notices
from monitor.alerts.channels import send
from monitor.alerts.states import Observation, State
from monitor.common import clock, secrets
from monitor.config.channels import Channel, HttpUrl, Key

LOGGED = "<!channel> <@U1> @everyone <http://127.0.0.1/x|here> [a](b) <b>&amp;\r\nBcc: spy@example.com é"


def notice(state=State.TRIGGERED, name="bot", alert="unsafe", text=LOGGED):
    seen = Observation(state, text, 0.5, quotes=[text])
    return notices.with_quotes(notices.compose(name, alert, seen, "OK", clock.now(), "http://127.0.0.1:1"), seen)


def sent(keys, what=None):
    return send(Channel.parse(keys), what or notice())


@pytest.mark.parametrize("secret", ["plain words", "whsec_" + base64.b64encode(b"plain words").decode()])
def test_a_webhook_is_signed(receiver, monkeypatch, secret):
    monkeypatch.setenv("SIGNING", secret)
    assert sent(receiver.channel | {"secret": "${SIGNING}"}) is None
    [call] = receiver.calls
    signed = f"{call.headers['webhook-id']}.{call.headers['webhook-timestamp']}.".encode() + call.body
    expected = base64.b64encode(hmac.digest(b"plain words", signed, "sha256")).decode()
    assert call.headers["webhook-signature"] == f"v1,{expected}"
    assert call.headers["webhook-id"] == json.loads(call.body)["id"]


def test_slack_gets_no_mention_or_link_but_ours(receiver):
    assert sent({"slack": f"{receiver.url}/hook"}, notice(name=LOGGED, text=LOGGED + "&" * 2000)) is None
    [message] = receiver.taken()
    *texts, link = [block["text"] for block in message["blocks"]]
    assert {text["type"] for text in texts} == {"plain_text"} and message["mrkdwn"] is False
    for text in [message["text"], *(text["text"] for text in texts)]:
        assert "&lt;!channel&gt;" in text and "<" not in text and len(text) <= 3000
    assert link["text"].startswith("<http://127.0.0.1:1/monitors/") and link["text"].count("<") == 1


def test_pagerduty_triggers_and_resolves_on_one_key(receiver):
    channel = {"pagerduty": "k" * 32, "url": f"{receiver.url}/hook", "severity": "critical"}
    for each in (notice(text="x" * 5000), notice(State.OK), notice(alert="other")):
        assert sent(channel, each) is None
    trigger, resolve, other = receiver.taken()
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"] != other["dedup_key"]
    assert resolve["routing_key"] == "k" * 32
    assert (len(trigger["payload"]["summary"]), trigger["payload"]["severity"]) == (1024, "critical")


@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
@pytest.mark.slow
def test_apprise_reaches_its_service_with_no_mention(receiver, caplog):
    channel = {"apprise": receiver.url.replace("http", "json") + "/hook"}
    assert sent(channel) is None
    [message] = receiver.taken()
    assert message["title"] == "bot: unsafe is firing" and "everyone" in message["message"]
    assert not any(markup in message["message"] for markup in ("@everyone", "<!channel", "<@U1", "](b"))
    receiver.status = 500
    caplog.set_level(logging.DEBUG, "apprise")
    assert sent(channel) and sent({"apprise": "nonsense"}) and "/hook" not in caplog.text


@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
@pytest.mark.slow
@pytest.mark.parametrize("message", ["Short.", "word_" * 480, "日本語" * 800])
def test_apprise_fits_discord_and_teams_and_keeps_the_link_whole(receiver, monkeypatch, message):
    def without_tls(adapter, request, **options):
        request.url = f"{receiver.url}/hook"
        return real_send(adapter, request, **options)

    real_send = requests.adapters.HTTPAdapter.send
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", without_tls)
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", receiver.url)
    link = "http://127.0.0.1:4318/monitors/support_bot/logs?metric=relevance_to_query&verdict=no"
    notice = {"title": "bot: unsafe is firing", "state": "TRIGGERED", "message": message, "link": link}
    for url in (f"discord://{'1' * 24}/{'t' * 64}", f"{receiver.url.replace('http', 'workflows')}/flow/signature"):
        assert send(Channel.parse({"apprise": url}), notice) is None
    discord, teams = receiver.taken()
    assert len(discord["content"]) <= 2000 and discord["content"].endswith(f"\n{link}")
    card = teams["attachments"][0]["content"]["body"][-1]["text"]
    assert len(card) <= 1000 and card.endswith(f"]({link})")
    assert message[:4] in discord["content"] and card.startswith(message[:4])


@pytest.fixture
def smtp(monkeypatch):
    class Mailbox(list):
        logins = []

        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("gone"):
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

    def check(server, session, envelope, mechanism, given):
        box.logins.append(given.password)
        return AuthResult(success=given.password == b"p@ss/w#rd", handled=False)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    box = Mailbox()
    server = Controller(box, "127.0.0.1", port, authenticator=check, auth_require_tls=False, ready_timeout=60)
    server.start()
    monkeypatch.setenv("PASSWORD", "p@ss/w#rd")
    box.url = f"smtp://me@example.com:${{PASSWORD}}@127.0.0.1:{port}"
    yield box
    server.stop()


@pytest.mark.parametrize("name", [LOGGED, "=?utf-8?q?a=0D=0ABcc:_spy@example.com?="])
def test_email_is_plain_text_with_no_header_but_ours(smtp, name):
    what = notice(name=name)
    assert sent({"email": ["a@example.com", "b@example.com"], "smtp": smtp.url}, what) is None
    [(recipients, message)] = smtp
    assert recipients == ["a@example.com", "b@example.com"] and "Bcc" not in message
    assert (message["From"], message.get_content_type()) == ("me@example.com", "text/plain")
    assert what["id"] in message["Message-ID"] and "\n" not in message["Subject"]
    assert LOGGED in message.get_content() and what["link"] in message.get_content()


def test_email_failures_are_told_and_no_password_leaves_the_machine_in_the_clear(smtp, monkeypatch):
    partly = sent({"email": ["a@example.com", "gone@example.com"], "smtp": smtp.url})
    assert partly.final and "gone@example.com" in str(partly) and len(smtp) == 1
    monkeypatch.setenv("PASSWORD", "wrong")
    assert "535" in str(sent({"email": "a@example.com", "smtp": smtp.url}))
    smtp.logins.clear()
    monkeypatch.setattr("monitor.alerts.channels.email._THIS_MACHINE", ())
    assert sent({"email": "a@example.com", "smtp": smtp.url}) and not smtp.logins
    assert "MONITOR_SMTP_URL is not set" in str(sent({"email": "a@example.com"}))


def test_a_failure_names_no_secret_and_a_redirect_is_no_success(receiver):
    receiver.answers = [(302, {"Location": f"{receiver.url}/sign-in"})]
    assert "302" in str(sent(receiver.channel)) and len(receiver.calls) == 1
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = sent({"slack": f"http://127.0.0.1:{closed.getsockname()[1]}/hush"})
    assert failure and "hush" not in str(failure)
    written_out = [
        {"webhook": "http://127.0.0.1/hush", "secret": "hush"},
        {"slack": "http://127.0.0.1/hush"},
        {"pagerduty": "hush"},
        {"apprise": "json://127.0.0.1/hush"},
        {"email": "a@example.com", "smtp": "smtp://me@example.com:hush@127.0.0.1"},
    ]
    config = {"notify": written_out, "heartbeat": "http://127.0.0.1/hush"}
    assert "hush" not in str(secrets.masked(config, Channel.secret_keys()))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({}, "exactly one"),
        ({"webhook": "${A}", "slack": "${B}"}, "exactly one"),
        ({"slack": "#alerts"}, "http"),
        ({"slack": "${A}", "secret": "${B}"}, "applies to webhook"),
        ({"email": "a@example.com\nBcc: b@example.com"}, "not one address"),
    ],
)
def test_a_mistaken_channel_is_refused(keys, reason):
    with pytest.raises(ConfigError, match=reason):
        Channel.parse(keys)


def test_a_new_channel_takes_one_file_and_one_line(receiver, tmp_path, monkeypatch):
    (tmp_path / "chat.py").write_text(
        "from monitor.alerts.channels.transport import call\n"
        "def send(channel, notice):\n"
        "    call('POST', channel.chat, notice['id'].encode())\n"
    )
    monkeypatch.setattr(channels, "__path__", [*channels.__path__, str(tmp_path)])

    class WithChat(Channel):
        chat: Annotated[HttpUrl | None, Key()] = None

    keys, what = {"chat": f"{receiver.url}/hook"}, notice()
    channel = WithChat.parse(keys)
    assert send(channel, what) is None
    assert [call.body.decode() for call in receiver.calls] == [what["id"]]
    assert channel.model_dump() == keys
    assert secrets.masked(keys, WithChat.secret_keys()) == {"chat": secrets.MASK}
    with pytest.raises(ConfigError, match=r"exactly one of .*chat"):
        WithChat.parse(keys | {"slack": receiver.url})
