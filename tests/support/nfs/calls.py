"""In the guest: makes the system calls that the FUSE mounts send, as an ordinary user."""

import os
import pickle
import socketserver

ADDRESS = ("10.89.0.2", 2050)
_USER = 4001


class Caller(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        while self.rfile.peek(1):
            name, arguments, keywords = pickle.load(self.rfile)
            try:
                result, number = getattr(os, name)(*arguments, **keywords), 0
            except OSError as error:
                result, number = None, error.errno
            self.wfile.write(pickle.dumps((result, number)))


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


if __name__ == "__main__":
    os.setgid(_USER)
    os.setuid(_USER)
    os.umask(0)
    Server(ADDRESS, Caller).serve_forever()
