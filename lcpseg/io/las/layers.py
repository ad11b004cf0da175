"""Replace the classification layer of a LAZ chunk in point formats 6 to 10.

Such a chunk is its first record, uncompressed; its point count; the size of each layer; and the layers.
The coder of the classification layer sees only the classes, the returns and the scanner channels. So
proxy records that agree on those three yield the layer, and all other layers are copied undecoded.
"""

import struct

import numpy as np

from lcpseg.chunks import Bytes
from lcpseg.io.las.header import RECORD_LENGTHS

CONTEXT_BYTES = 2
PROXY_FORMAT = 6
PROXY_LENGTH = RECORD_LENGTHS[PROXY_FORMAT]

_STANDARD_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # each extra byte adds one
_RETURNS_BYTE, _FLAGS_BYTE, _CLASS_BYTE = 14, 15, 16
_CLASS_LAYER = 2
_CHANNEL_MASK = 0x30


def extract_context(records: Bytes) -> Bytes:
    """Return the (points, 2) bytes of `records` that the classification coder depends on."""
    context = records[:, _RETURNS_BYTE : _FLAGS_BYTE + 1].view("<u2") & (_CHANNEL_MASK << 8 | 0xFF)
    return context.astype("<u2", copy=False).view(np.uint8)


def fill_proxy_records(proxies: Bytes, context: Bytes, labels: Bytes) -> None:
    proxies[:, _RETURNS_BYTE : _FLAGS_BYTE + 1].view("<u2")[:] = context.view("<u2")
    proxies[:, _CLASS_BYTE] = labels


class ChunkLayout:
    """The offsets of the layers in the chunks of one point format."""

    def __init__(self, point_format: int, record_length: int) -> None:
        layer_count = _STANDARD_LAYERS[point_format] + record_length - RECORD_LENGTHS[point_format]
        self._record_length = record_length
        self._sizes = struct.Struct(f"<{1 + layer_count}I")
        self._layers_start = record_length + self._sizes.size

    def is_consistent(self, chunk: memoryview, point_count: int) -> bool:
        """Whether `chunk` has `point_count` and its layer sizes fit. The decoder allocates them unchecked."""
        if len(chunk) < self._layers_start:
            return False
        count, *sizes = self._sizes.unpack_from(chunk, self._record_length)
        return bool(count == point_count and self._layers_start + sum(sizes) <= len(chunk))

    def find_class_layer(self, chunk: memoryview) -> slice:
        _, *sizes = self._sizes.unpack_from(chunk, self._record_length)
        start = self._layers_start + sum(sizes[:_CLASS_LAYER])
        return slice(start, start + sizes[_CLASS_LAYER])

    def splice(self, chunk: memoryview, proxy_chunk: memoryview) -> bytes:
        """Return `chunk` with the classification layer of `proxy_chunk`."""
        old_layer_slice, new_layer = (
            self.find_class_layer(chunk),
            proxy_chunk[_PROXY_LAYOUT.find_class_layer(proxy_chunk)],
        )
        prefix = bytearray(chunk[: self._layers_start])
        prefix[_CLASS_BYTE] = proxy_chunk[_CLASS_BYTE]
        struct.pack_into("<I", prefix, self._record_length + 4 * (1 + _CLASS_LAYER), len(new_layer))
        return b"".join(
            (
                prefix,
                chunk[self._layers_start : old_layer_slice.start],
                new_layer,
                chunk[old_layer_slice.stop :],
            )
        )


_PROXY_LAYOUT = ChunkLayout(PROXY_FORMAT, PROXY_LENGTH)
