"""Joining a Ray cluster, or starting one that stays on this machine."""

from __future__ import annotations

import logging
import os
from typing import Any
from unittest.mock import patch

from ._errors import JobError

try:
    import ray as ray
except ImportError:
    raise JobError(
        'workers need an extra. In a clone of flowtea, run: pip install ".[ray]"'
    ) from None

_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def connect(address: str | None, cores: int | None) -> Any:
    try:
        if address is not None:
            return ray.init(address, logging_level=logging.ERROR)
        # Ray has no option for either. Without a dashboard, its API server does nothing but gather
        # usage statistics, and asks the clouds' metadata addresses even when those are off.
        with (
            patch.dict(os.environ, _LOCAL),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # loopback only
            patch("ray._private.node.Node.start_api_server"),
        ):
            return ray.init(
                "local", num_cpus=cores, include_dashboard=False, logging_level=logging.ERROR
            )
    except Exception as error:
        raise JobError(f"cannot use Ray: {error}") from None
