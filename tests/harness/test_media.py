import base64
import io
import struct

from PIL import Image

from wakeful.media import fit_media


def fitted(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    block = fit_media(
        {"type": "image", "source": {"type": "base64", "data": base64.b64encode(buffer.getvalue()).decode()}}
    )
    return block["source"]["media_type"], Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))


def test_a_photo_is_turned_upright_although_another_of_its_tags_is_wrong():
    orientation, resolution_as_text = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    assert fitted(Image.new("RGB", (4000, 100)), "JPEG", exif=exif)[1].size == (50, 2000)


def test_sixteen_bit_grey_keeps_its_tones():
    _, image = fitted(Image.new("I;16", (2400, 10), 0x8000), "PNG")
    assert image.getpixel((5, 5)) == (128, 128, 128)


def test_a_phones_two_picture_jpeg_is_a_jpeg():
    picture = Image.new("RGB", (8, 8))
    assert fitted(picture, "MPO", save_all=True, append_images=[picture])[0] == "image/jpeg"
