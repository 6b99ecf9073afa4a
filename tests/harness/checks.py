"""Size units, the accuracy assertion and polling."""

import time
from collections.abc import Callable
from typing import TypeVar

MIB = 1024**2
GIB = 1024**3
# The default timeout. Only a failing test reaches it.
TIMEOUT_S = 60.0

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None], description: str, timeout_s: float = TIMEOUT_S
) -> T:
    """Polls `condition` and returns its first truthy value. Fails after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"timed out after {timeout_s} s waiting for {description}"
        )
        time.sleep(0.03)
    return value


def build_limit_wait_command(size_bytes: int) -> str:
    """Returns a bash loop that waits for the sampler to set RLIMIT_AS to `size_bytes`."""
    limited = f"grep -q 'address space *{size_bytes} *{size_bytes}' /proc/$$/limits"
    return f"until {limited} || ((SECONDS > 20)); do sleep 0.02; done"


def assert_value_within_tolerance(measured_bytes: float | None, expected_mib: float) -> None:
    """Asserts that `measured_bytes` is within 2% + 10 MiB of `expected_mib`."""
    __tracebackhide__ = True
    assert measured_bytes is not None, f"not measured; expected {expected_mib} MiB"
    measured_mib = measured_bytes / MIB
    assert abs(measured_mib - expected_mib) <= 0.02 * expected_mib + 10, (
        f"measured {measured_mib:.1f} MiB; expected {expected_mib} MiB"
    )
