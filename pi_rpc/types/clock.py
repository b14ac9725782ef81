"""Time, in the two forms that session files use."""

import time
from datetime import UTC, datetime


def now_ms() -> int:
    """Unix milliseconds, as inside messages."""
    return time.time_ns() // 1_000_000


def to_iso(unix_ms: int) -> str:
    """ISO 8601 in UTC with milliseconds, as on entries."""
    seconds, milliseconds = divmod(unix_ms, 1000)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{milliseconds:03}Z"


def from_iso(timestamp: object) -> int:
    """Unix milliseconds; 0 for what is no time, since a bad date should not lose an entry."""
    try:
        moment = datetime.fromisoformat(str(timestamp))
    except ValueError:
        return 0
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
