import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Unpack, cast

from loadline._client import CallOptions, Request, Requests, RunOptions, SessionOptions
from loadline._result import LoadlineError, Resource, Result, Tier, check_admitted, result_of


async def _settle(request: Request) -> Resource:
    """Only the create takes a thread. Cancelling the task cancels the run, once that create has ended."""
    submitting = asyncio.ensure_future(asyncio.to_thread(request.submit))
    try:
        return await asyncio.wrap_future(await asyncio.shield(submitting))
    except asyncio.CancelledError:
        with contextlib.suppress(LoadlineError):
            await submitting
        await asyncio.to_thread(request.stop)
        raise


class AsyncClient(Requests):
    """As Client, for asyncio."""

    async def run(self, code: str | None = None, **options: Unpack[RunOptions]) -> Result:
        return result_of(await _settle(self._run_request(code, options, None)), options.get("min_isolation"))

    @contextlib.asynccontextmanager
    async def session(self, **options: Unpack[SessionOptions]) -> AsyncIterator["AsyncSession"]:
        request = self._session_request(options)
        opened = await _settle(request)
        try:
            check_admitted(opened, options.get("min_isolation"))
            yield AsyncSession(self, request.name, opened["status"]["isolation"])
        finally:
            await asyncio.to_thread(request.stop)


@dataclass(frozen=True)
class AsyncSession:
    _client: Requests
    name: str
    isolation: Tier

    async def run(self, code: str | None = None, **options: Unpack[CallOptions]) -> Result:
        request = self._client._run_request(code, cast(RunOptions, options), self.name)
        return result_of(await _settle(request), self.isolation)
