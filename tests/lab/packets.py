"""A record of every IP packet that arrives on an interface."""

import contextlib
import socket
import struct
from typing import NamedTuple

from .plan import IPV6_RESOLVER, RESOLVER, SECOND_RESOLVER

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 0x0003, 0x0800, 0x86dd
SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING = 263, 6, 23
SO_RCVBUFFORCE = 33
PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}


class Packet(NamedTuple):
    protocol: str
    address: str
    port: int | None


def _parse(ethertype, data):
    """The Packet, or None for ARP and for multicast, which the kernel sends of its own accord."""
    if ethertype == ETH_P_IP:
        number, offset = data[9], (data[0] & 15) * 4
        address = socket.inet_ntop(socket.AF_INET, data[16:20])
    elif ethertype == ETH_P_IPV6 and data[24] != 0xff:
        number, offset = data[6], 40
        address = socket.inet_ntop(socket.AF_INET6, data[24:40])
    else:
        return None
    protocol = PROTOCOLS.get(number, str(number))
    port = struct.unpack_from("!H", data, offset + 2)[0] if protocol in ("tcp", "udp") else None
    return Packet(protocol, address, port)


class PacketRecord:
    """The kernel queues the packets and they are read on demand, so the record never lags."""

    def __init__(self, machine, interface):
        self._socket = machine.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self._socket.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        self._socket.setblocking(False)
        self._socket.bind((interface, ETH_P_ALL))
        self._packets = []

    def close(self):
        self._socket.close()

    def all(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                data, (_, ethertype, *_) = self._socket.recvfrom(128)
                if packet := _parse(ethertype, data):
                    self._packets.append(packet)
        _, lost = struct.unpack("II", self._socket.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert lost == 0, "the packet record overflowed"
        return list(self._packets)

    def clear(self):
        self.all()
        self._packets.clear()

    def to(self, *addresses):
        return [packet for packet in self.all() if packet.address in addresses]

    def except_dns(self):
        """All but the queries to the lab's own resolver."""
        resolvers = (RESOLVER, SECOND_RESOLVER, IPV6_RESOLVER)
        return [packet for packet in self.all()
                if not (packet.port == 53 and packet.address in resolvers)]
