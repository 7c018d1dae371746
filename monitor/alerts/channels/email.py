"""Plain-text email through an SMTP server."""

import smtplib
import ssl
from contextlib import closing, suppress
from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime, getaddresses
from urllib.parse import unquote, urlsplit

from monitor.alerts.channels.transport import TIMEOUT_SECONDS, DeliveryError
from monitor.alerts.notices import Notice, body_of
from monitor.common import secrets
from monitor.config.channels import Channel

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def send(channel: Channel, notice: Notice) -> None:
    url = urlsplit(secrets.expand_url(channel.smtp).strip())
    if url.scheme not in ("smtp", "smtps") or not url.hostname:
        raise DeliveryError("the SMTP server's address is not a URL such as smtp://user:password@host:587.")
    user, password = unquote(url.username or ""), unquote(url.password or "")
    recipients = [address for _, address in getaddresses([secrets.expand(each) for each in channel.email])]
    sender = secrets.expand(channel.sender) if channel.sender else user if "@" in user else recipients[0]
    trust, encrypted = ssl.create_default_context(), url.scheme == "smtps"
    try:
        with closing(
            smtplib.SMTP_SSL(url.hostname, url.port or 465, timeout=TIMEOUT_SECONDS, context=trust)
            if encrypted
            else smtplib.SMTP(url.hostname, url.port or (587 if user else 25), timeout=TIMEOUT_SECONDS)
        ) as server:
            server.ehlo_or_helo_if_needed()
            if not encrypted and _needs_starttls(server, url.hostname, logs_in=bool(user)):
                server.starttls(context=trust)
            if user:
                server.login(user, password)
            refused = server.send_message(_message(notice, sender, recipients), sender, recipients)
            with suppress(OSError):  # the message is taken, however the goodbye goes
                server.quit()
    except smtplib.SMTPResponseException as error:
        raise DeliveryError(f"the SMTP server answered {error.smtp_code} ({type(error).__name__}).") from None
    except OSError as error:
        raise DeliveryError(f"the SMTP server could not be used ({type(error).__name__}).") from None
    if refused:
        for_good = all(code >= 500 for code, _ in refused.values())
        reason = f"the SMTP server refused {', '.join(refused)}, and took it for the other addresses."
        raise DeliveryError(reason, about_the_notice=True, final=for_good)


def _needs_starttls(server: smtplib.SMTP, host: str, *, logs_in: bool) -> bool:
    """Whether to start TLS. No password leaves the machine in the clear; a local relay is often self-signed."""
    if host in _THIS_MACHINE:
        return logs_in and server.has_extn("starttls")
    return logs_in or server.has_extn("starttls")


def _message(notice: Notice, sender: str, recipients: list[str]) -> EmailMessage:
    message = EmailMessage()
    message["Subject"] = notice["title"].replace("=?", "= ?")  # an encoded word would be decoded, line breaks and all
    message["From"], message["To"] = sender, ", ".join(recipients)
    message["Date"] = format_datetime(datetime.fromisoformat(notice["time"]))
    message["Message-ID"] = f"<{notice['id']}@agent-monitor>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(f"{body_of(notice)}\n\n{notice['link']}\n", cte="quoted-printable")
    return message
