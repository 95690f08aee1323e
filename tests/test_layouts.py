"""The benchmarks' layouts, each rebuilt in miniature."""

import json
import os
import pickle

import numpy as np
import pytest
from commands import refusal, succeeds
from scipy.io import savemat
from shapes import stripes, write_classes

from fewshot_tf import FewShotError
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.decoding import decode_file, encode_png
from fewshot_tf.data.opening import open_data

PNG = encode_png(np.asarray(stripes(0, 0, (8, 8))))


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(PNG)


def contents(data, split="novel"):
    images = check_images(open_data(data, split))
    return {
        name: [os.path.basename(images.files[i].path) for i in members]  # noqa: PTH119
        for name, members in zip(images.classes, images.members(), strict=True)
    }


def test_cub_splits_by_position_and_its_images_folder_is_whole(tmp_path):
    root = tmp_path / "CUB_200_2011"
    put(root, *(f"images/{n:03}.Bird/a.jpg" for n in range(1, 9)), "parts/x.png")
    assert list(contents(tmp_path)) == ["004.Bird", "008.Bird"]
    assert list(contents(root, "val")) == ["002.Bird", "006.Bird"]
    assert list(contents(f"{root}:base")) == ["001.Bird", "003.Bird", "005.Bird", "007.Bird"]
    assert len(contents(root / "images")) == 8
    with pytest.raises(FewShotError, match="leave out :base"):
        open_data(f"{root / 'images'}:base")


def test_cars_take_their_classes_from_the_devkit(tmp_path):
    names = [f"Make {letter} C/V 2012" for letter in "HGFEDCBA"]
    fields = [(f, "O") for f in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    rows = [(1, 2, 3, 4, np.uint8(n % 8 + 1), f"{n:05}.jpg") for n in range(16)]
    put(tmp_path, *(f"cars_train/{row[-1]}" for row in rows), "devkit/x")
    savemat(tmp_path / "devkit/cars_train_annos.mat", {"annotations": np.array([rows], fields)})
    savemat(tmp_path / "devkit/cars_meta.mat", {"class_names": np.array([names], object)})
    assert contents(tmp_path) == {
        names[7]: ["00007.jpg", "00015.jpg"],
        names[3]: ["00003.jpg", "00011.jpg"],
    }


def test_places_keep_the_first_200_files(tmp_path):
    train = tmp_path / "places365_standard/train"
    put(train, "a/1.jpg", "b/1.jpg", "c/1.jpg", *(f"d/{n:03}.jpg" for n in range(203)), "d/.x")
    assert contents(tmp_path) == {"d": [f"{n:03}.jpg" for n in range(200)]}


def test_plantae_are_the_largest_classes_by_ascending_size(tmp_path):
    sizes = {"0": 602, "1": 1, **{f"{n}": 2 for n in range(100, 299)}}
    put(tmp_path / "Plantae", *(f"{c}/{n}.jpg" for c, size in sizes.items() for n in range(size)))
    found = contents(tmp_path / "Plantae")
    assert list(found) == ["0", *map(str, range(103, 299, 4))] and len(found["0"]) == 600


def test_folders_that_only_share_a_benchmarks_name_stay_whole(tmp_path):
    put(tmp_path, *(f"Plantae/{c}/1.png" for c in "abcd"), "lots/2750/1.png", "lots/2751/1.png")
    (tmp_path / "lots/val.json").write_text('{"annotations": []}')
    assert list(contents(tmp_path / "Plantae")) == list("abcd")
    assert list(contents(tmp_path / "lots")) == ["2750", "2751"]


def test_eurosat_and_crop_diseases(tmp_path):
    put(tmp_path, "e/2750/AnnualCrop/1.jpg", "e/2750/Forest/1.jpg")
    put(tmp_path, "c/dataset/train/Corn___rust/a b.JPG", "c/dataset/test/Corn___rust/t.JPG")
    assert list(contents(tmp_path / "e", "base")) == ["AnnualCrop", "Forest"]
    with pytest.raises(FewShotError, match="leave out :val"):
        open_data(f"{tmp_path / 'e'}:val")
    assert contents(tmp_path / "c") == {"Corn___rust": ["a b.JPG"]}


def test_a_missing_isic_image_is_named_and_shifts_no_label(tmp_path):
    table = tmp_path / "ISIC2018_Task3_Training_GroundTruth/ISIC2018_Task3_Training_GroundTruth.csv"
    table.parent.mkdir()
    lines = ["image,MEL,NV,BCC,AKIEC,BKL,DF,VASC", "a,0.0,1.0,0.0,0.0,0.0,0.0,0.0"]
    lines += ["b,0,1,0,0,0,0,0", "c,0,0,0,0,0,0,1", ",,,,,,,", ""]
    table.write_text("\r\n".join(lines), encoding="utf-8-sig")
    put(tmp_path / "ISIC2018_Task3_Training_Input", "b.jpg", "c.jpg")
    with pytest.raises(FewShotError, match=r"a\.jpg: no such file"):
        contents(tmp_path)
    kept = check_images(open_data(tmp_path), skip_bad=True)
    assert [file.name for file in kept.files] == ["NV/b.jpg", "VASC/c.jpg"]
    table.write_text("image;MEL\n")
    with pytest.raises(FewShotError, match="no column 'NV'"):
        open_data(tmp_path)


def test_chest_x_keeps_single_findings_from_either_arrangement(tmp_path):
    findings = ["Mass", "Mass|Nodule", "No Finding", "Pneumonia", "Effusion"]
    rows = "".join(f"{n}.png,{finding},0\n" for n, finding in enumerate(findings))
    (tmp_path / "Data_Entry_2017.csv").write_text(f"Image Index,Finding Labels,Follow-up #\n{rows}")
    put(tmp_path, "images/0.png", "images_007/images/4.png")
    assert contents(tmp_path) == {"Effusion": ["4.png"], "Mass": ["0.png"]}


IDS = {"train": "n00000001", "val": "n00000002", "test": "n00000003"}


def test_mini_imagenet_folders(tmp_path):
    put(tmp_path / "mini_imagenet_full_size", *(f"{s}/{c}/1.jpg" for s, c in IDS.items()))
    found = [list(contents(tmp_path, split)) for split in ("base", "val", "novel")]
    assert found == [[label] for label in IDS.values()]


def test_mini_imagenet_tables_name_files_or_ranks(tmp_path):
    for split, label in IDS.items():
        (tmp_path / f"{split}.csv").write_text(f"filename,label\n{label}00000002.jpg,{label}\n")
    put(tmp_path / "images", "n0000000100000002.jpg")
    put(tmp_path / "images/n00000003", *(f"n00000003_{n}.JPEG" for n in (100, 9, 25)))
    assert contents(tmp_path, "base") == {"n00000001": ["n0000000100000002.jpg"]}
    assert contents(tmp_path) == {"n00000003": ["n00000003_25.JPEG"]}


@pytest.mark.parametrize("protocol", [2, 4])
def test_mini_imagenet_pickles_hold_arrays_and_nothing_else(tmp_path, protocol):
    file = tmp_path / "miniImageNet_category_split_test.pickle"
    data = np.random.default_rng(0).integers(256, size=(3, 6, 6, 3), dtype=np.uint8)
    file.write_bytes(pickle.dumps({"data": data, "labels": [81, 80, 81]}, protocol))
    images = open_data(tmp_path)
    assert images.classes == ("80", "81") and images.labels.tolist() == [0, 1, 1]
    np.testing.assert_array_equal([decode_file(f) for f in images.files], data[[1, 0, 2]])

    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    file.write_bytes(pickle.dumps({"data": Maker()}, protocol))
    with pytest.raises(FewShotError, match="mkdir"):
        open_data(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "old", ["{here}/source/images", "/home/x/cub/source/images", r"C:\new\tables\source\images"]
)
def test_lists_are_found_again_after_a_move(tmp_path, old):
    folder = tmp_path / "filelists/cub"
    put(folder / "source/images", "bat/1.jpg", "tern/2.jpg")
    put(folder, "bat/1.jpg")  # a shorter ending, which must not win
    sep = "\\" if ":" in old else "/"
    names = [
        sep.join([old.format(here=folder), *tail]) for tail in (("tern", "2.jpg"), ("bat", "1.jpg"))
    ]
    listed = ", ".join(f'"{name}"' for name in names)
    (folder / "novel.json").write_text(
        f'{{"label_names": ["bat", "unused", "tern"], "image_names": [{listed}], '
        '"image_labels": [2, 0]}'
    )
    assert contents(folder) == contents(folder / "novel.json", "base")
    assert contents(folder) == {"bat": ["1.jpg"], "tern": ["2.jpg"]}


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0], "2 images and 1 labels"), ([0, -1], "KeyError"), ([0, 0], "link the folder 'a'")],
)
def test_a_faulty_list_is_refused(tmp_path, labels, message):
    lists = {"label_names": ["a"], "image_names": ["/gone/a/1.png", "/gone/a/2.png"]}
    (tmp_path / "novel.json").write_text(json.dumps({**lists, "image_labels": labels}))
    assert message in refusal("eval", "--model", "fast", "--data", tmp_path)


def test_training_takes_base_and_val_classes_and_evaluation_novel_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "CUB_200_2011/images", "abcdefgh", 2)
    sizes = ("--data", "CUB_200_2011", "--ways", 2, "--shots", 1, "--queries", 1)
    small = ("--backbone", "conv4", "--image-size", 16, "--epochs", 0, "--out", "run")
    succeeds("train", "protonet", *sizes, *small, "--val", "CUB_200_2011")
    assert json.loads((tmp_path / "run/run.json").read_text())["data"][0]["classes"] == 4
    assert json.loads((tmp_path / "run/model/model.json").read_text())["support"]["classes"] == [
        *"bf"
    ]
    [row] = json.loads(succeeds("eval", *sizes, "--episodes", 2, "--json").out)
    assert row["data"] == "CUB novel"
