"""Run on the lab's login host, which is the nodes' router and name server, to see what they try to send out.

It prints "watching", and then a line for each name looked up and each packet for an address outside the lab.
"""

import re
import socket

_ETHERNET_BYTES = 14
_IPV4 = 0x0800
_DNS = (53).to_bytes(2)


def main():
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_IPV4)) as switch:
        switch.bind(("switch", _IPV4))
        print("watching", flush=True)
        while True:
            packet = switch.recv(2**16)[_ETHERNET_BYTES:]
            target, payload = socket.inet_ntoa(packet[16:20]), packet[4 * (packet[0] & 15) :]
            if not target.startswith("10.88.0."):
                print(f"packet for {target}", flush=True)
            elif packet[9] == socket.IPPROTO_UDP and payload[2:4] == _DNS:
                labels = re.findall(rb"[!-~]+", payload[20:].partition(b"\0")[0])
                print(f"lookup of {b'.'.join(labels).decode()}", flush=True)


if __name__ == "__main__":
    main()
