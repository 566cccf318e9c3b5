"""Imports torch and RLlib once, and forks a real process for each that `sitecustomize.py` meets.

A worker then starts in a fraction of a second. A fork and its stand-in die together.
"""

import fcntl
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys

import torch._dynamo  # noqa: F401 - which the first optimiser would import

import marl_rllib.cli.main
import marl_rllib.launch.trial
import marl_rllib.launch.tuner  # noqa: F401


def become(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    order, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
    arguments, variables, folder = json.loads(order)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    connection.set_inheritable(True)  # setup_worker.py ends in an exec
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([connection], [], [], 0)[0]:  # the stand-in has died already
        os._exit(1)
    sys.argv = arguments[arguments[0] == "-m" :]
    status = 0
    try:
        run = runpy.run_module if arguments[0] == "-m" else runpy.run_path
        run(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        status = end.code or 0
    connection.send(str(status).encode())
    os._exit(status)


gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.bind(os.environ["MARL_TEST_FORKER"])
server.listen(64)
while True:
    with server.accept()[0] as accepted:
        if not os.fork():
            server.close()
            become(accepted)
