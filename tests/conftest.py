import os
import resource
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("FLOWTEA_CACHE", str(_caches / "flowtea"))
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OLLAMA_API_BASE"):
    os.environ.pop(name, None)

# Some tests hold both ends of a thousand connections.
soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
if soft < 8192:
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, hard), hard))


@pytest.fixture
def anyio_backend():
    return "asyncio"
