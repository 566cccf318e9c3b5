"""A trial's traceback, cut down to what a user can act on."""

import re

_RAY_FRAME = re.compile(
    r'^  File "[^"\n]*(?:[/\\]ray[/\\]|python/ray/)[^\n]*\n(?:    [^\n]*\n)*', re.M
)
_RAY_BANNER = re.compile(r"^.*(?:ray::\w+.*\(pid=|^Failure # \d+).*\n|^ +\^+\n", re.M)


def without_ray(traceback: str) -> str:
    """Drops the frames inside Ray, and its banners with process ids and addresses."""
    return _RAY_BANNER.sub("", _RAY_FRAME.sub("", traceback + "\n")).strip("\n")
