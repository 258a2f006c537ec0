"""A stand-in for a container engine: `serve` runs in another root, and `exec` is its client.

As with `docker exec`, commands are children of the server: they inherit nothing from the client, and
killing the client kills none of them.
"""

import _thread
import contextlib
import os
import socket
import sys


def serve(address):
    import subprocess

    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while True:
            with server.accept()[0] as client:
                command = client.recv(100, socket.MSG_WAITALL).decode().split()
                client.sendall(b"Welcome to the container\n")
                subprocess.Popen(command, stdin=client, stdout=client, stderr=client, start_new_session=True)


def execute(address, *command):
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    server.sendall(" ".join(command).ljust(100).encode())

    def forward_input():
        with contextlib.suppress(OSError):
            while data := os.read(0, 65536):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    _thread.start_new_thread(forward_input, ())
    with contextlib.suppress(OSError):
        while data := server.recv(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    {"serve": serve, "exec": execute}[sys.argv[1]](*sys.argv[2:])
