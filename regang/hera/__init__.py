"""Gangs and infrastructure retries for Hera. Needs the extra `regang[hera]`."""

from regang.hera.plugin import Gang, Role
from regang.hera.retries import retry_on_infrastructure
from regang.hera.steps import gang

__all__ = ["Gang", "Role", "gang", "retry_on_infrastructure"]
