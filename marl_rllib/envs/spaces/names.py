"""What an agent's name says of its side."""

import re


def prefix(agent: str) -> str:
    """red for red_0, red-b, red0 and red 0; empty for 0 and for alice."""
    match = re.fullmatch(r"(.*[^\d_\-. ])[_\-. ]?\d+|(.+)[_\-. ]\w+", agent)
    return (match[1] or match[2]).replace("/", "-") if match else ""
