"""The name of this host."""

import os


def get_hostname() -> str:
    """Return the kernel's node name. No DNS lookup is made."""
    return os.uname().nodename
