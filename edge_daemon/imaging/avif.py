"""Flaws of early AVIF encoders, in files with transparency. Browsers show such files; Pillow refuses them."""

from collections.abc import Iterator

_PLAIN = bytes(4)  # an `ipma` box's version and flags, for short ids and indices


def _boxes(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The name of each box, and where its content starts and ends."""
    while start + 8 <= end and (size := int.from_bytes(data[start : start + 4])) >= 8:
        yield data[start + 4 : start + 8], start + 8, min(start + size, end)
        start += size


def _inside(data: bytes, name: bytes, start: int, end: int) -> tuple[int, int]:
    return next(((first, last) for found, first, last in _boxes(data, start, end) if found == name), (0, 0))


def mended(data: bytes) -> bytes:
    """With one table of the items' properties, in which each has a size. No offset in the file moves."""
    start, end = _inside(data, b"meta", 0, len(data))
    start, end = _inside(data, b"iprp", start + 4, end)
    names = [b"", *(name for name, _, _ in _boxes(data, *_inside(data, b"ipco", start, end)))]
    tables = [(first, last) for name, first, last in _boxes(data, start, end) if name == b"ipma"]
    if b"auxC" not in names or not tables or any(data[first : first + 4] != _PLAIN for first, _ in tables):
        return data
    entries = []
    for at, last in ((first + 8, last) for first, last in tables):
        while at + 3 <= last:
            entries.append(entry := bytearray(data[at : (at := at + 3 + data[at + 2])]))
            own = [names[byte & 127] if byte & 127 < len(names) else b"" for byte in entry[3:]]
            if b"ispe" in names[:128] and b"ispe" not in own and b"auxC" in own and b"pixi" in own:
                entry[3 + own.index(b"pixi")] = names.index(b"ispe")  # the size matters, and `pixi` does not
    start, end = tables[0][0] - 8, tables[-1][1]
    table = (end - start).to_bytes(4) + b"ipma" + _PLAIN + len(entries).to_bytes(4) + b"".join(sorted(entries))
    fixed = bytearray(data[:start] + table.ljust(end - start, b"\0")[: end - start] + data[end:])
    for name, first, last in _boxes(data, 0, len(data)):  # of a sequence, only the still image beside it is read
        if name == b"ftyp":
            fixed[first:last] = data[first:last].replace(b"avis", b"avif")
        elif name == b"moov":
            fixed[first - 4 : first] = b"free"
    return bytes(fixed)
