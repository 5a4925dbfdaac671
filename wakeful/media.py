"""Fits images and PDFs to the model API's limits before they are logged.

It has to happen on entry: rewriting a block that the model has seen breaks its thinking and its cache.
"""

import base64
import io

from PIL import ExifTags, Image

from wakeful.jsontext import Json

MAX_IMAGE_SIDE = 2000  # The API's limit once a request has more than 20 images.
MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 3_700_000  # Under 5 MB as base64.
MAX_PDF_BYTES = 15 * 2**20  # 20 MiB as base64.

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_inline_media(block: Json) -> bool:
    return block["type"] in ("image", "document") and block["source"]["type"] == "base64"


def fit_media(block: Json) -> Json:
    """Raises ValueError, naming the cause, for data that the model could not read. Slow: use a thread."""
    try:
        # Encoders for mail wrap their lines, which the model API refuses.
        data = base64.b64decode("".join(block["source"]["data"].split()), validate=True)
    except ValueError:
        raise ValueError("the data is not valid base64") from None
    media_type, data = _fit_image(data) if block["type"] == "image" else _check_pdf(data)
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {**block, "source": source}


def _check_pdf(data: bytes) -> tuple[str, bytes]:
    if b"%PDF-" not in data[:1024]:
        raise ValueError("the data is not a PDF")
    if len(data) > MAX_PDF_BYTES:
        raise ValueError(f"the PDF is larger than {MAX_PDF_BYTES // 2**20} MiB")
    return "application/pdf", data


def _fit_image(data: bytes) -> tuple[str, bytes]:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            # Phones save JPEGs with a second picture inside, which Pillow calls MPO.
            format = "JPEG" if image.format == "MPO" else str(image.format)
            if max(image.size) <= MAX_IMAGE_SIDE and len(data) <= MAX_IMAGE_BYTES:
                return f"image/{format.lower()}", data
            return _scale_down(image, lossless=format != "JPEG")
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than {MAX_IMAGE_PIXELS:,} pixels") from None
    except Exception:  # Pillow's decoders raise errors of every kind.
        raise ValueError("the data is not a complete PNG, JPEG, GIF or WebP image") from None


def _scale_down(original: Image.Image, lossless: bool) -> tuple[str, bytes]:
    image = original
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
        image = image.point(lambda level: level / 256)
    image = image.convert("RGBA" if original.has_transparency_data else "RGB")
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    # `ImageOps.exif_transpose` also writes the other tags back, and fails on a camera's mistakes in them.
    if (turn := _UPRIGHT.get(original.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if lossless and len(png := _save(image, "PNG")) <= MAX_IMAGE_BYTES:
        return "image/png", png
    while len(webp := _save(image, "WEBP")) > MAX_IMAGE_BYTES:
        image = image.reduce(2)
    return "image/webp", webp


def _save(image: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()


def names_a_file(block: Json) -> bool:
    return bool(block["type"] in ("image", "document") and block["source"]["type"] == "file")
