"""The distant domains of Guo et al. (ECCV 2020). They have no splits: every class is novel."""

from dataclasses import replace
from pathlib import Path

from ...errors import FewShotError
from ..images import ImageSet
from ..sources import open_image_set
from .common import from_paths, read_table, within

ISIC_TRUTH, ISIC_IMAGES = "ISIC2018_Task3_Training_GroundTruth", "ISIC2018_Task3_Training_Input"
ISIC_CLASSES = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
FINDINGS = {
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration"),
    *("Mass", "Nodule", "Pneumothorax"),
}


def eurosat(path: Path, split: str) -> ImageSet | None:
    root = within(path, "2750")
    if root is None or not (root / "AnnualCrop").is_dir():
        return None
    return replace(open_image_set(root), name="EuroSAT")


def crop_diseases(path: Path, split: str) -> ImageSet | None:
    root = within(path, "dataset")
    if root is None or not any(root.glob("train/*___*")):
        return None
    return replace(open_image_set(root / "train"), name="CropDiseases")


def isic(path: Path, split: str) -> ImageSet | None:
    tables = (folder / f"{ISIC_TRUTH}.csv" for folder in (path / ISIC_TRUTH, path))
    if (table := next(filter(Path.is_file, tables), None)) is None:
        return None

    def label(row: dict[str, str]) -> str:
        marked = [name for name in ISIC_CLASSES if row[name].strip() in ("1", "1.0", "1,0")]
        if len(marked) != 1:
            raise FewShotError(f"{table} gives {row['image']} {len(marked)} classes, not one")
        return marked[0]

    rows = read_table(table, "image", *ISIC_CLASSES)
    return from_paths("ISIC", ((label(r), path / ISIC_IMAGES / f"{r['image']}.jpg") for r in rows))


def chest_x(path: Path, split: str) -> ImageSet | None:
    """The X-rays with exactly one finding, among seven."""
    if not (table := path / "Data_Entry_2017.csv").is_file():
        return None
    unmerged = {file.name: file for file in path.glob("images_*/images/*.png")}
    rows = read_table(table, "Image Index", "Finding Labels")
    pairs = ((row["Finding Labels"].strip(), row["Image Index"]) for row in rows)
    return from_paths(
        "ChestX",
        (
            (finding, unmerged.get(name, path / "images" / name))
            for finding, name in pairs
            if finding in FINDINGS
        ),
    )
