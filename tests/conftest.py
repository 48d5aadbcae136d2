import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OLLAMA_API_BASE"):
    os.environ.pop(name, None)


@pytest.fixture
def anyio_backend():
    return "asyncio"
