"""The most that each figure should be, as a multiple of pi's. A miss fails nothing."""

TARGETS = {
    "a command turn in 20,000 files, ms": 3.0,
    "the first command turn there, 3 s after spawn, ms": 5.0,
    "resume 20,000 messages and answer, ms": 0.5,
    "spawn to the first state, ms": 1.0,
    "spawn to a one-word reply, ms": 3.0,
    "peak memory after that reply, MB": 1.1,
    "first prompt, 3 s after spawn, ms": 0.5,
    "20,000 deltas, ms": 0.5,
    "a write of 108 KB, ms": 0.6,
    "a read turn on 1,000 messages, ms": 0.4,
}
WITH_LAZY_IMPORTS = {"spawn to a one-word reply, ms": 1.1, "peak memory after that reply, MB": 0.75}


def targets_for(version):
    """Takes what `python --version` prints."""
    return TARGETS | WITH_LAZY_IMPORTS if int(version.split(".")[1]) >= 15 else TARGETS


def verdict(ratio, target):
    return "" if target is None else f"{target}, {'met' if ratio <= target else 'missed'}"
