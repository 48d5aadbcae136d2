"""The two halves of an exchange, each with deadlines of its own.

aiohttp's read timeout misses some stalls, and costs a timer for every packet.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator
from typing import Self

import aiohttp
import httpx

from ._errors import translate
from ._pool import Pool

_UPLOAD_PIECE = 256 * 1024


class Upload:
    """A request until its answer begins. A large body goes in pieces, which each buy time."""

    __slots__ = ("_due", "_loop", "_phase", "_request", "_timeouts", "deadline")

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        request: httpx.Request,
        timeouts: dict[str, float | None],
    ) -> None:
        self.deadline = asyncio.Timeout(None)
        self._loop = loop
        self._request = request
        self._timeouts = timeouts
        self._enter("read")

    def body(self) -> bytes | Self | None:
        if isinstance(stream := self._request.stream, httpx.ByteStream):
            whole = b"".join(stream)
            if len(whole) <= _UPLOAD_PIECE:
                return whole or None
        return self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._request.stream, AsyncIterable)
        async for part in self._request.stream:
            for start in range(0, len(part), _UPLOAD_PIECE):
                self._enter("write")
                yield part[start : start + _UPLOAD_PIECE]
        self._enter("read")

    def _enter(self, phase: str) -> None:
        self._phase = phase
        seconds = self._timeouts.get(phase)
        self._due = math.inf if seconds is None else self._loop.time() + seconds

    def check(self, now: float) -> None:
        if now >= self._due and self.deadline.when() is None:
            self.deadline.reschedule(now)

    def timed_out(self) -> httpx.TimeoutException | None:
        if not self.deadline.expired():
            return None
        if self._phase == "write":
            return httpx.WriteTimeout("the server stopped reading", request=self._request)
        return httpx.ReadTimeout(f"no answer in {self._timeouts['read']} s", request=self._request)


class Download(httpx.AsyncByteStream):
    """A response's bytes as they arrive. Closing it early hangs up on the server."""

    def __init__(
        self,
        pool: Pool,
        request: httpx.Request,
        response: aiohttp.ClientResponse,
        timeout: float | None,
    ) -> None:
        self._pool = pool
        self._request = request
        self._response = response
        self._content = response.content
        self._timeout = math.inf if timeout is None else timeout
        self._due = math.inf
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content, pool = self._content, self._pool
        try:
            while not content.at_eof():
                # Data first: what came before a failure may be the server's message.
                if content._buffer:
                    return self._take()
                if (failure := content.exception()) is not None:
                    raise failure
                self._due = pool.loop.time() + self._timeout
                pool.watch(self)
                try:
                    await content._wait("read")
                except Exception:
                    if content.exception() is None:
                        raise
                finally:
                    pool.watched.discard(self)
        except (aiohttp.ClientError, httpx.TransportError, OSError, RuntimeError) as error:
            self._close()
            raise translate(error, self._request) from None
        self._close()
        raise StopAsyncIteration

    def _take(self) -> bytes:
        content = self._content
        if len(pieces := content._buffer) > 1:
            # aiohttp would take each HTTP chunk out on its own, which costs more than parsing it.
            whole = b"".join(pieces)
            pieces.clear()
            pieces.append(whole)
        return content._read_nowait(-1)

    def check(self, now: float) -> None:
        content, connection = self._content, self._response.connection
        if content.is_eof() or content._buffer or content.exception() is not None:
            return
        if now >= self._due:
            content.set_exception(httpx.ReadTimeout(f"no data for {self._timeout:g} s"))
        elif connection is None or connection.transport is None:
            # After a malformed chunk, aiohttp drops the connection and does not tell the reader.
            content.set_exception(aiohttp.ClientPayloadError())

    async def aclose(self) -> None:
        self._close()

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._response.close()  # a connection whose body is complete has gone back to the pool
            self._pool.slots.release()

    def __del__(self) -> None:
        # A response that was dropped unread must not keep its slot for ever.
        if not self._closed and not self._pool.loop.is_closed():
            self._pool.loop.call_soon_threadsafe(self._close)
