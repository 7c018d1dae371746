"""Runs the garbage collector less often during ingestion and judging, and restores its threshold afterwards.

Rows and model calls in flight survive many collections, each of which would spend CPU on scanning them again.
"""

import gc
from collections.abc import Iterator

from monitor.process_wide import shared_change

_ALLOCATIONS_A_ROUND = 50_000


@shared_change
def collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()[0]
    seldom = usual and max(usual, _ALLOCATIONS_A_ROUND)  # 0 turns collection off
    gc.set_threshold(seldom)
    yield
    if gc.get_threshold()[0] == seldom:  # or else the program has chosen another since
        gc.set_threshold(usual)
