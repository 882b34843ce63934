"""What the tests on worker processes share."""

import psutil

OPTIONS = {"limit": 4, "progress": False}


def listening():
    """The addresses that this process and its children listen on."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [c for process in processes for c in process.net_connections()]
    return {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN}
