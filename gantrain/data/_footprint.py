"""How much memory Pillow's decoders take, judged from a file's header."""

from typing import Any

from PIL.ExifTags import Base as Tag


def decoder_bytes(image: Any, stored: tuple[int, int], length: int) -> int:
    """Returns about the most that loading the open `image` takes.

    `stored` is its width and height before any `draft`, and `length` that of its file.
    """
    pixels, bands = stored[0] * stored[1], len(image.getbands())
    depth = 1 if image.mode in ("1", "L", "P") else 2 if image.mode.startswith("I;16") else 4
    result = depth * image.width * image.height
    extra = 0.0
    match image.format:
        case "JPEG" | "MPO" if image.info.get("progressive"):  # It keeps every coefficient.
            shares = [across * down for _, across, down, _ in image.layer]
            extra = 2 * pixels * sum(shares) / max(*shares, 1)
        case "WEBP":  # Two canvases, and a copy of one.
            extra = 12 * pixels + 2 * length
        case "AVIF":  # Planes of up to 16 bits with the decoder's own copies, then RGB twice.
            extra = 18 * pixels + 2 * length
        case "HEIF":  # The decoder's own frame, planes of up to 16 bits, and then RGB.
            extra = (21 if image.info.get("bit_depth", 8) > 8 else 12) * pixels + 2 * length
        case "JPEG2000":  # 32 bits a sample, and a copy at up to 16.
            extra = 6.5 * bands * pixels + length
        case "TIFF":
            extra = _tiff_bytes(image, result, length)
        case "PNG" | "GIF" if image.format == "GIF" or image.is_animated:  # What a frame covers.
            extra = 2 * result
        case "PPM" | "BMP" if image.tile[0][0] != "raw":  # Python decodes these, into a copy.
            extra = 2.2 * result
    # Each row has a pointer, and the buffers and filters for one row grow with its length.
    return int(result + extra + 64 * sum(stored))


def _tiff_bytes(image: Any, result: int, length: int) -> float:
    tags = image.tag_v2
    turned = result if tags.get(Tag.Orientation, 1) != 1 else 0  # Pillow turns it as it loads.
    if not image.use_load_libtiff:
        return turned
    height = tags[Tag.ImageLength]
    rows = tags.get(Tag.TileLength) or min(tags.get(Tag.RowsPerStrip, height), height)
    columns = tags.get(Tag.TileWidth) or tags[Tag.ImageWidth]
    bits = max(tags.get(Tag.BitsPerSample, (1,))) * tags.get(Tag.SamplesPerPixel, 1)
    if tags.get(Tag.PhotometricInterpretation) == 6:  # YCbCr goes by way of RGBA.
        bits += 32
    # The compressed file is in memory, beside one strip or tile of it.
    return float(turned + length + rows * columns * bits / 8)
