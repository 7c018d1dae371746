"""A judge that runs on this machine: word overlap, sentence embeddings and small fitted heads."""

from monitor.judges.local.judge import LocalJudge

__all__ = ["LocalJudge"]
