"""Wrappers for async functions and generators: rate limits, retries, timeouts, quotas, a cache."""

from ._base import Middleware
from ._cache import Cache
from ._errors import QuotaError, RateLimitTimeout, StorageError
from ._quota import Quota, QuotaStatus
from ._rate_limit import RateLimit
from ._retry import Retry
from ._timeout import Timeout

__all__ = [
    "Cache",
    "Middleware",
    "Quota",
    "QuotaError",
    "QuotaStatus",
    "RateLimit",
    "RateLimitTimeout",
    "Retry",
    "StorageError",
    "Timeout",
]
