"""The ways to send a notice. Each is a function of a channel and a notice, which raises DeliveryError."""

from monitor.alerts.channels import apprise_service, mail, pagerduty, slack, webhook
from monitor.alerts.channels.failures import DeliveryError
from monitor.alerts.notices import Notice
from monitor.config.channels import Channel
from monitor.errors import ConfigError

_SENDERS = {
    "webhook": webhook.send,
    "slack": slack.send,
    "pagerduty": pagerduty.send,
    "email": mail.send,
    "apprise": apprise_service.send,
}


def send(channel: Channel, notice: Notice) -> DeliveryError | None:
    """Why it failed, if it did; never in a library's words, which may quote a URL, and the URL is the secret."""
    try:
        _SENDERS[channel.kind](channel, notice)
    except DeliveryError as error:
        return error
    except ConfigError as error:
        return DeliveryError(str(error))
    except Exception as error:
        return DeliveryError(f"sending failed with {type(error).__name__}.", about_the_notice=True)
    return None
