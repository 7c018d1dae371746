"""Sends a notice to a channel.

Each kind of channel is a module here, named for its key in `config.channels.Channel`. Its `send(channel, notice)`
raises DeliveryError if the notice was not delivered.
"""

from importlib import import_module

from monitor.alerts.channels.transport import DeliveryError
from monitor.alerts.notices import Notice
from monitor.config.channels import Channel
from monitor.errors import ConfigError


def send(channel: Channel, notice: Notice) -> DeliveryError | None:
    """Send a notice, and return the error if that fails. No library's message is kept: it may quote a secret URL."""
    try:
        import_module(f"{__name__}.{channel.kind}").send(channel, notice)
    except DeliveryError as error:
        return error
    except ConfigError as error:
        return DeliveryError(str(error))
    except Exception as error:
        return DeliveryError(f"sending failed with {type(error).__name__}.", about_the_notice=True)
    return None
