"""Checks of arguments, for every layer."""

from __future__ import annotations

from numbers import Real


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def require_number(name: str, value: object, *, zero: bool = False) -> None:
    """For a setting that is a positive number or None."""
    if value is None:
        return
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (value > 0 or (zero and value == 0))
    ):
        least = "of 0 or more" if zero else "above 0"
        raise ValueError(f"`{name}` must be a number {least}, not {value!r}.")
