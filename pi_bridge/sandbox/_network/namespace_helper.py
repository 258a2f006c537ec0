"""A script that makes listening sockets in other processes' network namespaces.

Its standard input is a Unix socket. A request is `PID ADDRESS PORT...`, with a socket for the answers: each
listener, or an error. Only a process with one thread may change its user namespace, and none can change
back, so each request gets a child. It imports little, which keeps it quick to start and to fork.
"""

import _socket
import ctypes
import fcntl
import os
import sys

NS_GET_USERNS = 0xB701
REQUEST_BYTES = 65_536

setns = ctypes.CDLL(None, use_errno=True).setns


def enter(namespace: int) -> None:
    if setns(namespace, 0):
        raise OSError(os.strerror(ctypes.get_errno()))


def listen(caller: _socket.socket, pid: str, *words: str) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    owner = fcntl.ioctl(network, NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        enter(owner)
    enter(network)
    for address, port in zip(words[::2], words[1::2], strict=True):
        listener = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
        listener.bind((address, int(port)))
        listener.listen(1024)
        descriptor = listener.fileno().to_bytes(4, sys.byteorder)
        caller.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])


def serve(requests: _socket.socket) -> None:
    while True:
        request, passed, *_ = requests.recvmsg(REQUEST_BYTES, _socket.CMSG_SPACE(4))
        if not request:
            return
        caller = _socket.socket(fileno=int.from_bytes(passed[0][2], sys.byteorder))
        child = os.fork()
        if child:
            caller.close()
            os.waitpid(child, 0)
            continue
        try:
            listen(caller, *request.decode().split())
        except OSError as error:
            caller.send(str(error).encode())
        finally:
            os._exit(0)


if __name__ == "__main__":
    serve(_socket.socket(fileno=0))
