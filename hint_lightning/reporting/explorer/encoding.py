"""Numbers, arrays and pictures as the text that the page reads; ``static/state/parts.js`` is the other half."""

import base64
import io
import json
import math
import zlib
from typing import Any

from PIL import Image
from torch import Tensor


def number(value: float) -> float | None:
    """Keep the nine digits that restore a float32, so that the page rounds only once. NaN becomes None, for JSON."""
    return float(f"{value:.9g}") if math.isfinite(value) else None


def packed(values: Tensor) -> dict[str, Any]:
    """Compress a tensor of int8, int16 or float32."""
    array = values.contiguous().numpy()
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # measurements hold no repeated phrases worth searching for
    data = packer.compress(array.astype(array.dtype.newbyteorder("<")).tobytes()) + packer.flush()
    return {"type": array.dtype.name, "shape": array.shape, "data": base64.b64encode(data).decode()}


def packed_json(value: Any) -> str:
    """Compress anything that JSON can hold into letters that are safe anywhere in HTML."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def image_url(image: Image.Image, kind: str, **options: Any) -> str:
    """Write an image as a ``data:`` URL, in one of Pillow's formats."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return file_url(buffer.getvalue(), kind)


def file_url(content: bytes, kind: str) -> str:
    """Write an image file as a ``data:`` URL."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
