import time


def wait_until(condition, timeout=40):
    """Return the condition's first true value."""
    deadline, delay = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {value!r}"
        time.sleep(delay)
        delay = min(0.1, delay * 1.5)
    return value
