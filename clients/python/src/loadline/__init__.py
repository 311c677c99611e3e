"""Runs code in Loadline's sandboxes, under the caller's own Kubernetes identity."""

from loadline._async import AsyncClient, AsyncSession
from loadline._client import Client, Session
from loadline._result import Finding, LoadlineError, Lost, Refused, Result, Tier

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Client",
    "Finding",
    "LoadlineError",
    "Lost",
    "Refused",
    "Result",
    "Session",
    "Tier",
]
