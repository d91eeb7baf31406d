"""Two ways to store numbers in less space. Both give every bit back.

A float's exponent varies little from number to number, and so do the bits that rounding has cleared. They compress well
once they are put side by side.
"""

import zlib
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_LARGE = 2**16  # numbers in a tensor
_EXPONENTS = ":exponents"
_FRACTIONS = ":fractions"


def compress_all(header: bytes, numbers: memoryview) -> bytes:
    """Put the first bytes of all four-byte numbers together, then their second bytes, and so on, and compress that."""
    whole = len(numbers) - len(numbers) % 4
    sorted_bytes = np.frombuffer(numbers[:whole], np.uint8).reshape(-1, 4).T.tobytes()
    compressor = zlib.compressobj(strategy=zlib.Z_FILTERED)
    return compressor.compress(header + sorted_bytes + numbers[whole:]) + compressor.flush()


def decompress_all(compressed: memoryview) -> bytes:
    """Undo `compress_all`, for a header that starts with its length as a safetensors file does."""
    content = zlib.decompress(compressed)
    start = 8 + int.from_bytes(content[:8], "little")
    end = len(content) - (len(content) - start) % 4
    planes = np.frombuffer(content, np.uint8, end - start, start).reshape(4, -1)
    return b"".join([content[:start], np.stack(list(planes), axis=1).data, content[end:]])


def compress_exponents(tensors: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Split each large float32 tensor, and compress only its numbers' top bytes. That is quick, and saves a sixth."""
    import torch  # late, as TensorBoard imports this module at its start

    stored = {}
    for key, tensor in tensors.items():
        if tensor.dtype != torch.float32 or tensor.numel() < _LARGE:
            stored[key] = tensor
            continue
        planes = tensor.numpy().view(np.uint8).reshape(*tensor.shape, 4)
        compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        exponents = compressor.compress(planes[..., 3].tobytes()) + compressor.flush()
        stored[key + _EXPONENTS] = torch.frombuffer(bytearray(exponents), dtype=torch.uint8)
        stored[key + _FRACTIONS] = torch.from_numpy(np.stack([planes[..., byte] for byte in range(3)]))
    return stored


def decompress_exponents(stored: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Undo `compress_exponents`."""
    import torch

    tensors = {}
    for key, tensor in stored.items():
        if key.endswith(_FRACTIONS):
            name = key.removesuffix(_FRACTIONS)
            exponents = np.frombuffer(zlib.decompress(stored[name + _EXPONENTS].numpy().tobytes()), np.uint8)
            planes = np.stack([*tensor.numpy(), exponents.reshape(tensor.shape[1:])], axis=-1)
            tensors[name] = torch.from_numpy(planes.view(np.float32)[..., 0])
        elif not key.endswith(_EXPONENTS):
            tensors[key] = tensor
    return tensors
