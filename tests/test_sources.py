import hashlib
import os
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from image_cases import deep_png, encoded, picture

from fewshot_tf import FewShotError
from fewshot_tf.data import images, listing
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.decoding import ImageError, decode_file
from fewshot_tf.data.sources import find_images, open_image_set

PNG = encoded(picture(), "PNG")
JUNK = b"\0\5\26\7"
MESSY = {
    "10/a.png": PNG,
    "2/deep/er/b.JPG": PNG,
    "2/no extension": PNG,
    unicodedata.normalize("NFD", "café leaves/é.webp"): PNG,
    "猫/c.tif": PNG,
    "=1+1/d.png": PNG,
    "2/.ipynb_checkpoints/copy.png": PNG,
    "__MACOSX/2/copy.png": PNG,
    "2/@eaDir/copy.png": PNG,
    "2/b.explain-2.png": PNG,
    **dict.fromkeys([".DS_Store", "2/._b.JPG", "2/Thumbs.db", "README.txt", "2/b.json"], JUNK),
}
NAMES = [
    "10/a.png",
    "2/deep/er/b.JPG",
    "2/no extension",
    "=1+1/d.png",
    "café leaves/é.webp",
    "猫/c.tif",
]


def folder(root, files):
    root.mkdir(exist_ok=True)
    for name, data in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(data)
    return root


def archive(root, files, method=zipfile.ZIP_DEFLATED):
    path = root.with_suffix(".zip")
    with zipfile.ZipFile(path, "w", method) as output:
        for name, data in files.items():
            output.writestr(name, data)
    return path


def wrapped(root, files):
    return archive(root, {"__MACOSX/top/._x": JUNK} | {f"top/{n}": d for n, d in files.items()})


def from_windows(root, files):
    return archive(root, {name.replace("/", "\\"): data for name, data in files.items()})


@pytest.mark.parametrize("make", [folder, archive, wrapped, from_windows])
def test_messy_data_gives_one_sorted_set(tmp_path, make):
    found = check_images(open_image_set(make(tmp_path / "my data", dict(reversed(MESSY.items())))))
    assert found.name == "my data"
    assert found.classes == ("10", "2", "=1+1", "café leaves", "猫")
    assert [file.name for file in found.files] == NAMES
    assert found.labels.tolist() == [0, 1, 1, 2, 3, 4]
    assert {file.digest for file in found.files} == {hashlib.sha256(PNG).hexdigest()}
    assert found.white_level is None


@pytest.mark.parametrize(("stored", "name"), [("猫".encode(), "猫"), (b"\x82t\x82", "été")])
def test_zip_names_without_a_declared_encoding(tmp_path, stored, name):
    path = archive(tmp_path / "data", {"QQQ/a.png": PNG, "a/a.png": PNG})
    path.write_bytes(path.read_bytes().replace(b"QQQ", stored))
    assert open_image_set(path).classes == ("a", name)


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = folder(tmp_path / "data", {"a/1.png": PNG})
    (root / "b").symlink_to(folder(tmp_path / "elsewhere", {"2.png": PNG}))
    (root / "a/again").symlink_to(root)
    (root / "a/up").symlink_to(tmp_path)
    (root / "a/gone.png").symlink_to("nowhere")
    (root / "a/self.png").symlink_to("self.png")
    os.mkfifo(root / "a/pipe.png")
    found = open_image_set(root)
    assert [file.name for file in found.files] == ["a/1.png", "a/gone.png", "a/self.png", "b/2.png"]
    with pytest.raises(FewShotError, match=r"gone\.png: no such file"):
        check_images(found)


@pytest.mark.parametrize("make", [folder, archive, wrapped])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["a/1.png", "b/"], "class 'b' .* has no images"),
        (["a/1.png", "b/1.png", "stray.png"], r"beside the class folders.*stray\.png"),
        (["train/a/1.png", "Test/a/1.png"], "splits Test, train, not classes.*train$"),
        (["train/1.png", "val/1.png"], "not classes"),
        (["train/a/1.png", "train/b/1.png", "unlabelled/1.png"], "not classes"),
    ],
)
def test_wrong_layouts_are_refused(tmp_path, make, names, message):
    with pytest.raises(FewShotError, match=message):
        open_image_set(make(tmp_path / "data", dict.fromkeys(names, PNG)))


def test_other_wrong_paths_are_refused(tmp_path):
    folder(tmp_path, {"flat/1.png": PNG, "outer/top/a/1.png": PNG, "cut.zip": b"PK"})
    for name, message in {
        "missing": "does not exist",
        "flat": "no class folders",
        "flat/1.png": "neither a folder nor a zip",
        "outer": "pass .*outer/top",
        "cut.zip": "not a readable zip",
    }.items():
        with pytest.raises(FewShotError, match=message):
            open_image_set(tmp_path / name)


def test_a_train_can_be_a_class_and_a_split_can_be_opened_in_its_zip(tmp_path):
    path = archive(
        tmp_path / "data", dict.fromkeys(["x/car/1.png", "x/train/1.png", "y/1.png"], PNG)
    )
    assert open_image_set(path / "x").classes == ("car", "train")


def test_archives_past_the_limits_are_refused(tmp_path, monkeypatch):
    with pytest.raises(FewShotError, match="Deflate"):
        open_image_set(archive(tmp_path / "bzip", {"a/1.png": PNG}, zipfile.ZIP_BZIP2))
    monkeypatch.setattr(listing, "MAX_FILE_BYTES", 10**5)
    with pytest.raises(FewShotError, match="over 100 times its size"):
        open_image_set(archive(tmp_path / "bomb", {"a/1.png": bytes(10**6)}))
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 100)
    for make in (folder, archive):
        with pytest.raises(ImageError, match="larger than"):
            find_images([make(tmp_path / "large", {"1.png": PNG})])[0].read()


def test_find_images_keeps_argument_order_and_missing_files(tmp_path):
    root = folder(tmp_path / "data", {"z.png": PNG, "sub/a.png": PNG})
    zipped = shutil.make_archive(tmp_path / "more", "zip", root / "sub")
    paths = [root / "z.png", tmp_path / "missing.jpg", zipped, root, f"{zipped}/a.png"]
    found = find_images(paths)
    inside = f"{zipped}/a.png"
    expected = [*paths[:2], inside, root / "sub/a.png", root / "z.png", inside]
    assert [file.path for file in found] == list(map(str, expected))
    assert found[-1].read() == PNG
    with pytest.raises(ImageError, match=r"missing\.jpg: no such file"):
        decode_file(found[1])


@pytest.mark.parametrize("make", [folder, archive])
def test_all_damaged_images_are_named_or_skipped(tmp_path, make, caplog):
    bad = {"a/half.png": PNG[:200], "a/empty.jpg": b"", "b/logo.svg": b"<svg/>"}
    bad["b/scan"] = bytes(128) + b"DICM"
    found = open_image_set(make(tmp_path / "data", bad | {"a/1.png": PNG, "b/1.png": PNG}))
    with pytest.raises(FewShotError, match=r"4 of 6 .*--skip-bad") as caught:
        check_images(found)
    assert all(name in str(caught.value) for name in bad)
    kept = check_images(found, skip_bad=True)
    assert [file.name for file in kept.files] == ["a/1.png", "b/1.png"]
    assert kept.labels.tolist() == [0, 1]
    assert "Skipped 4 of 6" in caplog.text


def test_skipping_never_loses_a_class(tmp_path):
    found = open_image_set(folder(tmp_path, {"a/1.png": PNG, "b/1.png": JUNK}))
    with pytest.raises(FewShotError, match=r"class 'b' .* no readable image"):
        check_images(found, skip_bad=True)


@pytest.mark.parametrize(("peak", "level"), [(4095, 4095), (4096, 65535)])
def test_the_brightest_image_sets_the_white_level(tmp_path, peak, level):
    files = {f"a/{value}.png": deep_png(np.full((2, 2, 1), value)) for value in (100, peak)}
    assert check_images(open_image_set(folder(tmp_path, files))).white_level == level
