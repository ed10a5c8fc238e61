"""Image files as people save them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from gantrain.data import _decoding, _pixels, load
from gantrain.data._folders import read_picture

RED, WHITE = (255, 0, 0), (255, 255, 255)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    return tmp_path / "pictures"


@pytest.fixture
def read(folder, tmp_path):
    return lambda **options: load(folder, cache_dir=tmp_path / "cache", **options)


def noise(*shape):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


def test_every_mode_and_size_gives_one_shape(folder, read):
    palette = Image.new("P", (9, 30), 1)
    palette.putpalette([0, 0, 0, 0, 0, 255])
    files = {
        "1.png": (Image.new("L", (40, 20), 77), (77, 77, 77)),
        "2.png": (palette, (0, 0, 255)),
        "3.png": (Image.new("RGB", (16, 16), (1, 2, 3)), (1, 2, 3)),
        "4.png": (Image.new("RGBA", (33, 47), (0, 255, 0, 0)), WHITE),
        "5.png": (Image.new("RGBA", (5, 5), (255, 0, 0, 51)), (255, 204, 204)),
        "6.jpg": (Image.new("CMYK", (300, 100), (0, 255, 255, 0)), RED),
        "7.tif": (Image.new("CMYK", (20, 21), (0, 255, 255, 0)), RED),
        "8.png": (Image.new("LA", (20, 21), (0, 0)), WHITE),
        "9.bmp": (Image.new("1", (20, 21), 1), WHITE),
    }
    for name, (image, _) in files.items():
        image.save(folder / name)
    images = read(size=(12, 16)).images
    assert (images.shape, images.dtype) == ((9, 12, 16, 3), np.uint8)
    for pixels, (_, colour) in zip(images, files.values(), strict=True):
        assert (pixels == colour).all()


@pytest.mark.parametrize(
    ("name", "mode"), [("a.gif", "P"), ("a.png", "P"), ("a.png", "L"), ("a.png", "I;16")]
)
def test_a_transparent_colour_becomes_white(folder, read, name, mode):
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert(mode)
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    image.save(folder / name, transparency=1)
    options = {"value_range": (0, 65535)} if mode == "I;16" else {}
    assert read(**options).images.ravel().tolist() == [0, 255]


@pytest.mark.parametrize("name", ["ramp.png", "ramp.tif", "ramp.pgm"])
def test_a_16_bit_ramp_keeps_its_full_range(folder, read, name):
    Image.fromarray(np.linspace(0, 65535, 256).astype(np.uint16)[np.newaxis]).save(folder / name)
    assert read().images.ravel().tolist() == list(range(256))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_undone(folder, read, name, orientation, turns):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(upright, turns)).save(folder / name, exif=exif)
    np.testing.assert_array_equal(read().images[0, ..., 0] > 127, upright > 127)


def test_odd_names_load_hidden_files_do_not_and_an_empty_file_is_named(folder, read):
    Image.new("L", (8, 8), 10).save(folder / "A.JPG")
    Image.new("L", (8, 8), 20).save(folder / "c.jpg", "PNG")
    Image.new("L", (8, 8), 30).save(folder / "été à Köln.png")
    Image.new("L", (8, 8), 40).save(folder / "no extension", "PNG")
    (folder / ".ipynb_checkpoints").mkdir()
    Image.new("L", (8, 8)).save(folder / ".ipynb_checkpoints" / "A-checkpoint.png")
    for name in [".DS_Store", "._A.JPG", "Thumbs.db"]:
        (folder / name).write_bytes(b"\0\5\26\7")
    (folder / "d.jpg").touch()
    for data in read(), read():  # Decoded, then cached.
        assert data.images[:, 0, 0, 0].tolist() == [10, 20, 40, 30]
        assert data.skipped == (("d.jpg", "empty file"),)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_grey_pictures_have_one_channel_in_any_mode(folder, read, mode):
    Image.fromarray(noise(6, 7)).convert(mode).save(folder / "a.tif")
    np.testing.assert_array_equal(read().images, noise(1, 6, 7, 1), strict=True)


def test_one_colour_picture_gives_the_grey_ones_three_channels(folder, read):
    expected = noise(6, 5, 7, 1).repeat(3, axis=3)
    expected[4, 0, 0] = RED
    for index, pixels in enumerate(expected):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    np.testing.assert_array_equal(read().images, expected)


def test_size_crops_the_centre(folder, read):
    pixels = noise(8, 20, 3)
    Image.fromarray(pixels).save(folder / "a.png")
    np.testing.assert_array_equal(read(size=8).images[0], pixels[:, 6:14])
    np.testing.assert_array_equal(read(size=(4, 20)).images[0], pixels[2:6])


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_shrinking_keeps_proportions_and_averages_detail(folder, read, name):
    y, x = np.mgrid[-320:320, -640:640] + 0.5
    striped_disc = (np.hypot(x, y) < 200) * (x % 2 < 1) * 200
    Image.fromarray(striped_disc.astype(np.uint8)).save(folder / name)
    pixels = read(size=16).images[0, ..., 0]
    assert (pixels[8] > 50).sum() == (pixels[:, 8] > 50).sum() == 10
    assert pixels[8, 8] == pytest.approx(100, abs=2)


def test_mixed_sizes_need_a_size(folder, read):
    Image.new("L", (8, 6)).save(folder / "a.png")
    Image.new("L", (9, 6)).save(folder / "b.png")
    with pytest.raises(ValueError, match=r"a\.png is 6x8 and b\.png is 6x9; give a size"):
        read()


def png_claiming(side):
    buffer = io.BytesIO()
    Image.new("L", (8, 8)).save(buffer, "PNG")
    data = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("error")
def test_unreadable_files_are_listed_with_the_reason(folder, read, capfd):
    Image.fromarray(noise(64, 64, 3)).save(folder / "good.jpg")
    Image.fromarray(noise(64, 64, 3)).save(folder / "drawing.eps")
    (folder / "cut.jpg").write_bytes((folder / "good.jpg").read_bytes()[:1500])
    (folder / "huge.png").write_bytes(png_claiming(16_000))
    (folder / "link.png").symlink_to("nowhere")
    (folder / "notes.txt").write_text("Taken in May.")
    with (folder / "video.mov").open("wb") as sparse:
        sparse.truncate(3 * 10**9)
    setting = Image.MAX_IMAGE_PIXELS
    data = read()
    expected = {
        "cut.jpg": "truncated",
        "drawing.eps": "not an image",
        "huge.png": "limit of 250,000,000 pixels",
        "link.png": "No such file",
        "notes.txt": "not an image",
        "video.mov": "limit of 2 GB",
    }
    assert len(data.images) == 1
    assert [name for name, _ in data.skipped] == list(expected)
    for name, why in data.skipped:
        assert expected[name] in why
    assert setting == Image.MAX_IMAGE_PIXELS
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_within_the_limit(folder, read):
    Image.new("L", (16320, 12240), 90).save(folder / "phone.jpg")
    assert (read(size=16).images == 90).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "I;16"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_any_mode_and_turn_gives_what_pillow_does(folder, read, monkeypatch, mode, orientation):
    monkeypatch.setattr(_pixels, "_PIECE_BYTES", 500)
    values = noise(*np.random.RandomState(orientation).randint(20, 100, 2), 4)
    values[::4, :, 3], values[1::4, :, 3], values[2::4, :, 3] = 0, 255, 255
    image = Image.fromarray(values).convert("L" if mode == "I;16" else mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    saved = Image.fromarray(np.uint16(image) * 257) if mode == "I;16" else image
    saved.save(folder / "a.png", exif=exif)
    image.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    whole = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    for size in None, (7, 31):
        expected = ImageOps.fit(whole, size[::-1], Image.Resampling.LANCZOS) if size else whole
        assert (read(size=size).images[0] == np.asarray(expected)).all()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.parametrize(
    "exif", [b"Exif\0\0rubbish!", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0I"]
)
def test_damaged_exif_is_passed_over(folder, read, name, exif):
    Image.new("L", (8, 6), 255).save(folder / name, exif=exif)
    np.testing.assert_array_equal(read().images, np.full((1, 6, 8, 1), 255))


def test_a_file_whose_decoder_needs_too_much_is_skipped(folder, read, monkeypatch):
    monkeypatch.setattr(_decoding, "_MAX_COSTLY_PIXELS", 1000)
    for name in "a.png", "b.webp":
        Image.new("RGB", (500, 500)).save(folder / name)
    ((name, why),) = read().skipped
    assert (name, "limit of 1,000 pixels" in why) == ("b.webp", True)


def test_a_folder_of_truncated_files_is_refused_each_time(folder, read):
    Image.fromarray(noise(64, 64, 3)).save(buffer := io.BytesIO(), "JPEG")
    (folder / "cut.jpg").write_bytes(buffer.getvalue()[:1500])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"no images .*cut\.jpg.*truncated"):
            read()


def test_one_picture_is_read_as_its_folder_is(folder, read):
    Image.fromarray(np.uint16(noise(20, 30)) * 16).save(path := folder / "a.png")
    expected = read(size=(8, 9), value_range=[0, 4095]).images[0]
    found = read_picture(path, (8, 9), value_range=[0, 4095])
    np.testing.assert_array_equal(found, expected, strict=True)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"cannot read the picture .*a\.png"):
        read_picture(path, (8, 9))
