"""On PYTHONPATH, this has `forker.py` run Ray's workers and the command, and stands in for them."""

import json
import os
import socket
import sys

_ADDRESS = os.environ.get("MARL_TEST_FORKER", "")
_ARGUMENTS = [each for each in sys.orig_argv[1:] if each != "-u"]
_WORKER = "".join(_ARGUMENTS[:1]).endswith(("setup_worker.py", "default_worker.py"))

if os.access(_ADDRESS, os.W_OK) and (_WORKER or _ARGUMENTS[:2] == ["-m", "marl_rllib"]):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as fork:
        fork.connect(_ADDRESS)
        order = [_ARGUMENTS, dict(os.environ), os.getcwd()]  # noqa: PTH109 - pathlib imports slowly
        socket.send_fds(fork, [json.dumps(order).encode()], [0, 1, 2])
        os._exit(int(fork.recv(8) or 1))
