"""Logs in to the broker as each node, and prints how many connections it holds at once.

Each then reports under its own name and must hear that back. It stops at the first refusal.
"""

import contextlib
import resource
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def packet(kind, *parts):
    body = b"".join(parts)
    return bytes([kind, len(body)]) + body


def text(words):
    return len(words).to_bytes(2) + words.encode()


def log_in(certificate):
    if refused.is_set():
        return
    context = ssl.create_default_context(cafile="/etc/drmon/ca.pem")
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
        plain = socket.create_connection(("127.0.0.1", 8883), 40)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link = context.wrap_socket(plain, server_hostname="monitor")
        link.sendall(packet(0x10, text("MQTT"), b"\x04\x02\x02\x58", text(certificate.stem)))
        if link.recv(4) == b"\x20\x02\x00\x00":
            held[certificate.stem] = link
            return
    refused.set()


resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held, refused = {}, threading.Event()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(log_in, Path("/etc/drmon/ca/compute").glob("*.pem")))

for name, link in held.items():
    topic = text(f"drmon/v1/crowd/hosts/{name}/status")
    report = packet(0x30, topic, b"{}")
    link.sendall(packet(0x82, b"\x00\x01", topic, b"\x00") + report)
    expected = b"\x90\x03\x00\x01\x00" + report
    assert link.makefile("rb").read(len(expected)) == expected
print(len(held))
