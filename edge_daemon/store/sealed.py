"""Checksums on derived data, so that a flipped bit on an SD card costs a recomputation and never a verdict."""

import zlib


def seal(key: str, data: bytes) -> bytes:
    return _checksum(key, data) + data


def opened(key: str, sealed: bytes | None) -> bytes | None:
    return sealed[4:] if sealed and sealed[:4] == _checksum(key, sealed[4:]) else None


def _checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4)
