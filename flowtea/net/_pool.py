"""One pool of connections for each event loop. It closes itself when its loop shuts down."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

logger = logging.getLogger("flowtea")

_WATCH_SECONDS = 0.2

_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


class Watched(Protocol):
    def check(self, now: float) -> None:
        """End the wait if it has gone on for too long."""


class Pool:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.size = _socket_budget()
        self.slots = asyncio.Semaphore(self.size)
        self.timers: list[Callable[[float], None]] = []
        """Each is told how long every new connection took."""
        self._connector = _Connector(self.size, self.timers)
        self.lifetime = self._live()
        self.watched: set[Watched] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._warned = False

    @property
    def in_use(self) -> int:
        return len(self._connector._acquired)

    def watch(self, wait: Watched) -> None:
        """One timer serves every wait, because a timer for each request or token is costly."""
        self.watched.add(wait)
        if self._timer is None:
            self._timer = self.loop.call_later(_WATCH_SECONDS, self._check)

    def _check(self) -> None:
        now = self.loop.time()
        for wait in self.watched:
            wait.check(now)
        self._timer = self.loop.call_later(_WATCH_SECONDS, self._check) if self.watched else None

    async def _live(self) -> AsyncGenerator[None]:
        # `asyncio.run` closes unfinished async generators on its way out. It has no other hook.
        try:
            yield
        finally:
            if _pools.pop(self.loop, None) is not None:
                await self._connector.close()

    async def connect(
        self, target: aiohttp.ClientRequest, timeouts: dict[str, float | None]
    ) -> Connection:
        """A connection with one of the `slots`, which the caller releases."""
        if self.slots.locked():
            await self._wait_for_slot(timeouts.get("pool"))
        else:
            await self.slots.acquire()
        try:
            return await self._connector.connect(target, [], _within(timeouts.get("connect")))
        except BaseException as error:
            self.slots.release()
            if isinstance(error, TimeoutError):
                raise httpx.ConnectTimeout("no connection in time") from None
            raise

    async def _wait_for_slot(self, timeout: float | None) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "The limit on open files leaves room for %d connections, so further requests wait "
                "their turn. To allow more, raise it before starting: ulimit -n 65536",
                self.size,
            )
        try:
            async with asyncio.timeout(timeout):
                await self.slots.acquire()
        except TimeoutError:
            raise httpx.PoolTimeout(f"all {self.size} connections stayed busy") from None


def current_pool() -> Pool:
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        for stale in [other for other in list(_pools) if other.is_closed()]:
            _abandon(stale)
        pool = _pools[loop] = Pool(loop)
        with suppress(StopIteration):
            anext(pool.lifetime).send(None)
    return pool


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    """Let go of a pool whose loop can no longer close it. Its sockets close when collected."""
    if (pool := _pools.pop(loop, None)) is not None:
        with suppress(StopIteration):
            pool.lifetime.aclose().send(None)


@atexit.register
def _close_remaining() -> None:
    for loop, pool in list(_pools.items()):
        if loop.is_closed() or loop.is_running():
            _abandon(loop)
        else:
            loop.run_until_complete(pool.lifetime.aclose())


class _Connector(aiohttp.TCPConnector):
    """Counts idle sockets against the budget too. aiohttp has no setting for that."""

    def __init__(self, budget: int, timers: list[Callable[[float], None]]) -> None:
        # Requests queue at the pool's slots, so the connect timeout never includes that wait.
        super().__init__(limit=0)
        self._budget, self._timers = budget, timers

    async def _create_connection(self, *args: Any, **kwargs: Any) -> ResponseHandler:
        idle = [connections for connections in self._conns.values() if connections]
        if idle and len(self._acquired) + sum(map(len, idle)) > self._budget:
            protocol, _ = max(idle, key=len).popleft()
            protocol.abort()
            await asyncio.sleep(0)  # the descriptor is freed on the next turn
        began = self._loop.time()
        made = await super()._create_connection(*args, **kwargs)
        for timer in self._timers:
            timer(self._loop.time() - began)
        return made

    def _release(self, key: Any, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        # A plain close would wait, for ever, to send the rest of an upload that nobody is reading.
        transport = protocol.transport
        if transport is not None and transport.get_write_buffer_size():
            protocol.abort()
            should_close = True
        super()._release(key, protocol, should_close=should_close)

    def __del__(self, _warnings: Any = None) -> None:
        """Nobody was asked to close the pool, so nobody is warned."""


def _socket_budget() -> int:
    most = 65_536
    if sys.platform == "win32":
        return most
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return most
    in_use = len(os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else 0
    for_the_program = max(32, limit // 8)
    return max(1, min(most, limit - in_use - for_the_program))


@lru_cache(maxsize=32)
def _within(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)
