"""Which requests are judged, and with what probability."""
