"""How a delivery fails."""

from monitor.errors import MonitorError

TIMEOUT_SECONDS = 10


class DeliveryError(MonitorError):
    def __init__(
        self, reason: str, *, about_the_notice: bool = False, final: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(reason)
        self.about_the_notice = about_the_notice  # the receiver may still take others
        self.final = final
        self.retry_after = retry_after
