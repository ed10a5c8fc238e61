"""Scales, bands, transparency and stacks, alike in arrays and in files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gantrain.data import load
from tests.data.test_load_folders import write_zip

pytestmark = pytest.mark.filterwarnings("error")

COLOUR = np.random.RandomState(0).randint(0, 256, (4, 16, 16, 3), np.uint8)
GREY = COLOUR[..., :1]


def as_array(folder, images):
    np.save(folder / "set.npy", images)
    return folder / "set.npy"


def as_tiffs(folder, images, **options):
    (folder := folder / "set").mkdir()
    for index, image in enumerate(images):
        bands = image.shape[2]
        kind = {"photometric": "rgb" if bands in (3, 4) else "minisblack"}
        kind |= {"planarconfig": "contig"} if bands > 1 else {}
        tifffile.imwrite(folder / f"{index}.tif", image.squeeze(), **kind | options)
    return folder


def as_pngs(folder, images):
    (folder := folder / "set").mkdir()
    for index, image in enumerate(images):
        (folder / f"{index}.png").write_bytes(imagecodecs.png_encode(image.copy()))
    return folder


@pytest.mark.parametrize("save", [as_array, as_tiffs])
@pytest.mark.parametrize("images", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8"])
def test_floats_share_one_scale(tmp_path, save, images, dtype):
    images = np.concatenate([images, 128 + images[:1] // 8])  # The last has no negative value.
    assert_array_equal(load(save(tmp_path, (images / 127.5 - 1).astype(dtype))).images, images)


@pytest.mark.parametrize(("factor", "offset"), [(1 / 127.5, -1), (1.0, 0), (np.uint16(257), 0)])
def test_held_out_images_have_the_scale_of_the_others(tmp_path, factor, offset):
    test = np.full_like(GREY, 130 if offset else 1)
    np.savez(tmp_path / "a.npz", x_train=GREY * factor + offset, x_test=test * factor + offset)
    assert_array_equal(load(tmp_path / "a.npz").held_out, test)


@pytest.mark.parametrize("save", [as_array, as_tiffs, as_pngs])
@pytest.mark.parametrize("images", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_shallow_scans_are_refused_until_their_range_is_given(tmp_path, save, images, bits):
    white = 2**bits - 1
    scans, expected = np.uint16(np.round(images * (white / 255))), images.copy()
    scans[0, 0, 0], expected[0, 0, 0] = 65535, 255  # One hot pixel does not hide the rest.
    source = save(tmp_path, scans)
    with pytest.raises(ValueError, match="would load dark; set `value_range`"):
        load(source)
    assert_array_equal(load(source, value_range=[0, white]).images, expected)
    assert_array_equal(load(source, value_range=[0, 65535]).images, np.round(scans / 257))


@pytest.mark.parametrize("name", ["a.ppm", "a.jp2"])
def test_deep_colour_that_pillow_would_cut_is_refused(tmp_path, name):
    def save(pixels):
        ppm = b"P6 16 16 %d " % np.iinfo(pixels.dtype).max + pixels.byteswap().tobytes()
        (tmp_path / name).write_bytes(ppm if name == "a.ppm" else imagecodecs.jpeg2k_encode(pixels))

    save(COLOUR[0])
    assert_array_equal(load(tmp_path).images, COLOUR[:1])
    save(np.uint16(COLOUR[0]) * 16)
    with pytest.raises(ValueError, match=f"{name}: .* over 8 bits.* TIFF or PNG"):
        load(tmp_path)


def test_8_bit_files_keep_their_scale_beside_deeper_ones(tmp_path):
    source = as_pngs(tmp_path, [np.uint16(GREY[0]) * 16, GREY[1]])
    assert_array_equal(load(source, value_range=(0, 255 * 16)).images, GREY[:2])


@pytest.mark.parametrize("save", [as_array, as_tiffs])
@pytest.mark.parametrize(
    ("values", "ends"),
    [
        (GREY * 8.0 - 1000, (-1000, 1040)),
        (np.int16(GREY) * 8 - 1000, (-1000, 1040)),
        (np.int64(GREY) + 10**12, (10**12, 10**12 + 255)),
        (GREY / 255_000, (0, 0.001)),
    ],
)
def test_other_scales_are_refused_until_they_are_given(tmp_path, save, values, ends):
    source = save(tmp_path, values)
    with pytest.raises(ValueError, match=r"values run from .*`value_range`"):
        load(source)
    assert_array_equal(load(source, value_range=ends).images, GREY)


@pytest.mark.parametrize("save", [as_array, as_tiffs])
def test_floats_on_two_scales_are_refused(tmp_path, save):
    with pytest.raises(ValueError, match="some images stay under 1 and others reach 255"):
        load(save(tmp_path, np.concatenate([GREY * 1.0, GREY[:1] / 255])))


def test_types_of_different_scales_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=np.uint16(GREY) * 257, x_test=GREY)
    with pytest.raises(ValueError, match=r"mixes the types .*uint16.*uint8"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize("code", sorted(set(np.typecodes["All"])))
@pytest.mark.parametrize("order", ["<", ">"])
def test_every_type_gives_its_values_or_is_named(tmp_path, code, order):
    bits = GREY // 128
    dtype = np.dtype({"M": "M8[s]", "m": "m8[s]"}.get(code, code)).newbyteorder(order)
    source = as_array(tmp_path, bits.astype(dtype))
    if dtype.kind in "buif":
        assert_array_equal(load(source).images, 255 * bits)
    else:
        with pytest.raises(ValueError, match=r"must be real numbers|pickled objects"):
            load(source)


@pytest.mark.parametrize("save", [as_array, as_tiffs])
@pytest.mark.parametrize("count", [5, 8])
def test_many_bands_are_refused_until_some_are_chosen(tmp_path, save, count):
    values = np.random.RandomState(0).randint(0, 256, (2, 16, 16, count), np.uint8)
    source = save(tmp_path, np.uint16(values) * 257)
    with pytest.raises(ValueError, match=f"has {count} bands.*`bands`"):
        load(source)
    with pytest.raises(ValueError, match=f"`bands` must be from 0 to {count - 1}"):
        load(source, bands=[count])
    for bands in [4, 2, 1], [3]:
        assert_array_equal(load(source, bands=bands).images, values[..., bands])
    assert load(source, bands=[4, 2, 1], size=8).images.shape == (2, 8, 8, 3)


def test_many_bands_may_come_first(tmp_path):
    source = as_array(tmp_path, np.concatenate([COLOUR] * 2, axis=3).transpose(0, 3, 1, 2))
    assert_array_equal(load(source, bands=[3, 4, 5]).images, COLOUR)


@pytest.mark.parametrize("save", [as_array, as_tiffs, as_pngs])
def test_a_fourth_band_is_not_taken_for_transparency(tmp_path, save):
    source = save(tmp_path, np.concatenate([COLOUR, infrared := GREY[::-1]], axis=3))
    with pytest.raises(ValueError, match=r"infrared; set `bands`"):
        load(source)
    assert_array_equal(load(source, bands=[0, 1, 2]).images, COLOUR)
    blended = 255 - (255 - COLOUR) * (infrared / 255)
    assert_allclose(load(source, bands=[0, 1, 2, 3]).images, blended, atol=1)


@pytest.mark.parametrize("save", [as_array, as_tiffs, as_pngs])
@pytest.mark.parametrize("shade", [0, 255])
def test_a_shape_in_the_alpha_channel_is_never_lost(tmp_path, save, shade):
    shapes = GREY // 128 * 255
    source = save(tmp_path, np.concatenate([np.full_like(COLOUR, shade), shapes], axis=3))
    if shade:
        with pytest.raises(ValueError, match=r"alpha.* blank on a white background; set `bands`"):
            load(source)
    else:
        assert (load(source).images == 255 - shapes).all()
    assert_array_equal(load(source, bands=[3]).images, shapes)


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_stack_is_refused_until_its_frames_are_chosen(tmp_path, name, zipped):
    (source := tmp_path / "set").mkdir()
    first, *others = (Image.fromarray(image[..., 0]) for image in GREY)
    options = {"lossless": True} if name == "a.webp" else {}
    first.save(source / name, save_all=True, append_images=others, **options)
    if zipped:
        source = write_zip(tmp_path / "a.zip", {name: (source / name).read_bytes()})
    with pytest.raises(ValueError, match=rf"{name}: .* 4 frames; set `frames`"):
        load(source)
    assert_array_equal(load(source, frames="all").images, GREY)
    assert_array_equal(load(source, frames="first").images, GREY[:1])


def test_a_stack_with_a_damaged_page_is_skipped_whole(tmp_path):
    for name in "a/1.tif", "b/1.tif", "c/1.tif":
        (tmp_path / name).parent.mkdir()
        tifffile.imwrite(tmp_path / name, GREY[:2, ..., 0], compression="zlib")
    path = tmp_path / "b/1.tif"
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    data = load(tmp_path, frames="all")
    assert_array_equal(data.images, GREY[[0, 1, 0, 1]])
    assert (data.labels.tolist(), list(dict(data.skipped))) == ([0, 0, 1, 1], ["b/1.tif"])


def test_a_thumbnail_is_no_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(COLOUR[0, ::4, ::4], subfiletype=1)
        tiff.write(COLOUR[0])
    assert_array_equal(load(tmp_path).images, COLOUR[:1])


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "tiff_lzw") for mode in ("L", "RGB", "P", "CMYK")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "YCbCr")],
        *[("RGB", name) for name in ("packbits", "tiff_adobe_deflate")],
        ("1", "group4"),
    ],
)
def test_compressed_tiffs_load_as_libtiff_reads_them(tmp_path, mode, compression):
    Image.fromarray(COLOUR[0]).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        assert np.abs(load(tmp_path).images[0] - np.int16(image.convert("RGB"))).max() <= 1


@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "tile": (16, 16)}])
def test_bands_may_be_stored_one_after_the_other(tmp_path, options):
    planes = np.uint16(COLOUR[0].transpose(2, 0, 1)) * 257
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig=2, **options)
    assert_array_equal(load(tmp_path).images, COLOUR[:1])


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_a_tiff_in_which_zero_is_white(tmp_path, factor):
    source = as_tiffs(tmp_path, GREY * factor, photometric="miniswhite")
    assert_array_equal(load(source).images, 255 - GREY)


def test_a_tiff_says_what_its_fourth_band_is(tmp_path):
    pixels = np.full((8, 8, 4), (100, 50, 0, 102), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert_allclose(load(tmp_path).images[0, 0, 0], [253, 203, 153], atol=1)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(ValueError, match="has 4 bands"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["label", "Targets", "class", "y_train"])
def test_labels_in_an_npz_have_many_names(tmp_path, name):
    np.savez(tmp_path / "a.npz", faces=GREY, ids=[9, 8, 7, 6], **{name: [5, 3, 5, 3]})
    assert load(tmp_path / "a.npz").labels.tolist() == [1, 0, 1, 0]


def test_an_npz_array_that_may_be_labels_is_listed(tmp_path):
    np.savez(path := tmp_path / "a.npz", images=GREY, species=[5, 3, 5, 3], classes=["a", "b"])
    assert "`labels_from`" in dict(load(path).skipped)["species"]
    assert load(path, labels_from="species")[2:4] == (("3", "5"), ())
    with pytest.raises(ValueError, match=r"'genus', but .* species \(4,\)"):
        load(path, labels_from="genus")


@pytest.mark.parametrize(
    "options",
    [
        *({"value_range": x} for x in [4095, (1, 0), (0, np.inf), (0, np.nan), "01", (0, 1, 2)]),
        *({"bands": x} for x in [[], [-1], [0.5], "rgb", range(5)]),
        {"frames": True},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        load("mnist", **options)
