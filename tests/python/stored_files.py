"""The envelope of libraries and cache entries, as docs/formats.md gives it."""

import struct


def seal(magic, version, contents):
    file = magic + struct.pack("<IQ", version, len(contents)) + contents
    checksum = 0xCBF29CE484222325
    for byte in file:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    return file + struct.pack("<Q", checksum)


def unseal(file):
    """The magic, the version and the contents."""
    return file[:8], int.from_bytes(file[8:12], "little"), file[20:-8]
