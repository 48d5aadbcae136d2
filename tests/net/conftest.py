import httpx
import pytest

from flowtea.net import Transport


@pytest.fixture
async def client():
    async with httpx.AsyncClient(transport=Transport(), timeout=10, trust_env=False) as client:
        yield client
