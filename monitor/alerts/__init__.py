"""Rules, their states, and the channels that hear of them."""
