"""Encoded images as people have them: the table that holds the graph's decoder to Pillow."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

ORIENTATION = 0x0112
# What a camera stores for each orientation, from the EXIF standard's table of rows and columns.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[:, ::-1],
}


def picture(height=23, width=37, channels=3, seed=0):
    """Smooth, and without any symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (channels, 3, 4), dtype=np.uint8)
    bands = [Image.fromarray(band).resize((width, height), Image.BICUBIC) for band in coarse]
    return np.stack(bands, -1)


def encoded(image, format, **options):
    stream = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(stream, format, **options)
    return stream.getvalue()


def exif_block(orientation, order="<", kind=3, before=0):
    """With `before` other entries ahead of the orientation."""
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    entries = [struct.pack(order + "HHII", 0x100 + n, 4, 1, 7) for n in range(before)]
    entries.append(struct.pack(order + "HHI", ORIENTATION, kind, 1) + value)
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(entries))
    return b"Exif\0\0" + head + b"".join(entries) + bytes(4)


def turned(pixels, orientation, format, order="<", **options):
    exif = exif_block(orientation, order)
    return encoded(STORED[orientation](pixels), format, exif=exif, **options)


def png_chunk(kind, content=b""):
    body = kind + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def png(width, height, bits, colour_type, rows, extra=b""):
    header = struct.pack(">IIBB3x", width, height, bits, colour_type)
    chunks = png_chunk(b"IHDR", header) + extra + png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunks + png_chunk(b"IEND")


def deep_png(samples, extra=b""):
    height, width, channels = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return png(width, height, 16, (0, 4, 2, 6)[channels - 1], rows, extra)


def deepened(pixels, white):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def bmp(width, height, bits, body, *, palette=b"", masks=(), compression=0):
    header = struct.pack("<iiHHI12xI4x", width, height, 1, bits, compression, len(palette) // 4)
    header += struct.pack("<4I52x", *masks) if masks else b""
    start = 18 + len(header) + len(palette)
    head = b"BM" + struct.pack("<I4xII", start + len(body), start, len(header) + 4)
    return head + header + palette + body


def claiming(width, height):
    """Small files whose headers claim this size."""
    small = picture()
    jpeg, gif = encoded(small, "JPEG"), encoded(small, "GIF")
    webp = turned(small, 1, "WEBP")
    at = jpeg.index(b"\xff\xc0") + 5
    canvas = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
    return {
        "png": png(width, height, 8, 2, b""),
        "jpeg": jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :],
        "gif": gif[:6] + struct.pack("<HH", width, height) + gif[10:],
        "bmp": bmp(width, height, 24, b""),
        "webp": webp[:24] + canvas + webp[30:],
    }


def _jpeg_cases(rgb):
    plain = encoded(rgb, "JPEG")
    inks = Image.frombytes("CMYK", rgb.shape[1::-1], picture(channels=4).tobytes())
    thumbnail = exif_block(6) + encoded(picture(8, 8), "JPEG")
    return {
        "plain.jpg": plain,
        "full colour.jpg": encoded(rgb, "JPEG", subsampling=0),
        "progressive.jpg": encoded(rgb, "JPEG", progressive=True),
        "grey.jpg": encoded(rgb[..., 0], "JPEG"),
        "cmyk.jpg": encoded(inks, "JPEG"),
        "unmarked cmyk.jpg": encoded(inks, "JPEG").replace(b"Adobe", b"Other"),
        "thumbnail.jpg": encoded(rgb, "JPEG", exif=thumbnail, icc_profile=bytes(70_000)),
        "padded.jpg": plain.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1) + b"trailer",
        "stereo.jpg": encoded(rgb, "MPO", save_all=True, append_images=[Image.fromarray(~rgb)]),
        "damaged exif.jpg": encoded(rgb, "JPEG", exif=b"Exif\0\0nonsense"),
        "xmp only.jpg": encoded(rgb, "JPEG", xmp=b'<x tiff:Orientation="6"/>'),
        **{
            f"large {side}.jpg": turned(picture(side, side + 61), 6, "JPEG")
            for side in (127, 128, 255, 257, 512, 1100)
        },
    }


def _png_cases(rgb, rgba, indexed):
    plain, deep = encoded(rgb, "PNG"), deepened(rgb, 65535)
    key = tuple(map(int, rgb[0, 0]))
    return {
        "plain.png": plain,
        "grey.png": encoded(rgb[..., 0], "PNG"),
        "1-bit.png": encoded(rgb[..., 0] > 128, "PNG"),
        "palette.png": encoded(indexed, "PNG"),
        "palette alpha.png": encoded(indexed, "PNG", transparency=bytes(range(0, 240, 20))),
        "alpha.png": encoded(rgba, "PNG"),
        "grey alpha.png": encoded(rgba[..., 2:], "PNG"),
        "keyed.png": encoded(rgb, "PNG", transparency=key),
        "keyed grey.png": encoded(rgb[..., 0], "PNG", transparency=key[0]),
        "12-bit grey.png": deep_png(deepened(rgb[..., :1], 4095)),
        "12-bit colour.png": deep_png(deepened(rgb, 4095)),
        "16-bit grey.png": deep_png(deep[..., :1]),
        "16-bit colour.png": deep_png(deep // 3),
        "16-bit alpha.png": deep_png(deepened(rgba, 65535)),
        "16-bit grey alpha.png": deep_png(deepened(rgba[..., 2:], 65535)),
        "16-bit keyed.png": deep_png(deep, png_chunk(b"tRNS", deep[0, 0].astype(">u2").tobytes())),
        "late exif.png": plain[:-12] + png_chunk(b"eXIf", exif_block(8)[6:]) + plain[-12:],
        "one pixel.png": encoded(rgb[:1, :1], "PNG"),
    }


def _palette_cases(rgb, rgba, indexed):
    gif, noise = encoded(indexed, "GIF", transparency=3), np.random.default_rng(0).bytes
    frame = gif.index(b",\0\0\0\0")
    masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    return {
        "plain.gif": encoded(rgb, "GIF", interlace=False, comment=b",;!" * 200),
        "grey.gif": encoded(rgb[..., 0], "GIF"),
        "transparent.gif": gif,
        "own palette.gif": encoded(indexed, "GIF", include_color_table=True),
        "inset.gif": gif[: frame + 1] + struct.pack("<HH", 5, 2) + gif[frame + 5 :],
        "long.gif": encoded(np.frombuffer(noise(90_000), np.uint8).reshape(300, 300), "GIF"),
        "plain.bmp": encoded(rgb, "BMP") + b"\0\0",
        "grey.bmp": encoded(rgb[..., 0], "BMP"),
        "palette.bmp": encoded(indexed, "BMP"),
        "1-bit.bmp": encoded(rgb[..., 0] > 128, "BMP"),
        "4-bit.bmp": bmp(7, 5, 4, noise(20), palette=noise(64)),
        "32-bit.bmp": encoded(rgba, "BMP"),
        "top-down alpha.bmp": bmp(7, -5, 32, noise(140), masks=masks, compression=3),
    }


def cases():
    """File name to bytes, for every format that an export reads."""
    rgb, rgba = picture(), picture(channels=4, seed=1)
    indexed = Image.fromarray(rgb).quantize(12)
    frames = {"save_all": True, "append_images": [Image.fromarray(~rgb)]}
    return {
        **_jpeg_cases(rgb),
        **_png_cases(rgb, rgba, indexed),
        **_palette_cases(rgb, rgba, indexed),
        "lossy.webp": encoded(rgb, "WEBP"),
        "lossless.webp": encoded(rgb, "WEBP", lossless=True),
        "alpha.webp": encoded(rgba, "WEBP"),
        "lossless alpha.webp": encoded(rgba, "WEBP", lossless=True),
        **{f"animated.{kind}": encoded(rgb, kind, **frames) for kind in ("gif", "png", "webp")},
        **{
            f"orientation {turn}.{kind}": turned(rgb, turn, kind, "<>"[turn % 2])
            for kind in ("jpeg", "png", "webp")
            for turn in STORED
        },
    }
