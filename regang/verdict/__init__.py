"""Decides whose fault a pod's failure is. It does no I/O, and has no clock of its own."""

from regang.verdict.containers import has_succeeded, never_started
from regang.verdict.disruptions import was_interrupted
from regang.verdict.judging import classify, failed_at, log_containers
from regang.verdict.model import Evidence, Verdict

__all__ = [
    "Evidence",
    "Verdict",
    "classify",
    "failed_at",
    "has_succeeded",
    "log_containers",
    "never_started",
    "was_interrupted",
]
