import numpy as np
import pytest
import tensorflow as tf
import torch
from PIL import Image
from scipy import ndimage, stats
from torchvision import transforms
from torchvision.transforms import functional

from fewshot_tf.data import colour
from fewshot_tf.data.augmentation import ERASE_FILL, crop_boxes, draw_views, render_views
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.settings import Augmentation

PLAIN = Preprocessing(16, mean=(0, 0, 0), std=(1, 1, 1))
NOTHING = {"crop_area": None, "flip": 0, "jitter": 0}


def noise(count, width=16, height=16):
    pixels = np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
    return [Image.fromarray(each) for each in pixels]


def rendered(pictures, **options):
    settings = Augmentation(**{**NOTHING, **options})
    views = draw_views(np.random.default_rng(0), pictures, 16, "bilinear", settings)
    return views, render_views(tf.nest.map_structure(tf.constant, views), PLAIN, settings).numpy()


@pytest.mark.parametrize("hue", [0, 0.1])
def test_batched_colour_changes_equal_torchvisions_image_by_image(hue):
    pictures = noise(24)
    views, found = rendered(pictures, jitter=0.8, hue=hue, grey=0.3, flip=0)
    steps = (functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation)
    for index, picture in enumerate(pictures):
        image = functional.to_tensor(picture)
        for change, factor in zip(views["changes"][index], views["factors"][index], strict=True):
            if change == colour.HUE:
                image = functional.adjust_hue(image, float(views["hue"][index]))
            else:
                image = steps[change](image, float(factor))
        if not views["saturation"][index]:
            image = functional.rgb_to_grayscale(image, 3)
        np.testing.assert_allclose(found[index], image.permute(1, 2, 0), atol=1e-3)
    orders = {tuple(order) for order in views["changes"]}
    assert len(orders) > 8 if hue else orders == {(0, 1, 2)}


def test_blur_equals_scipys_with_a_sigma_for_each_image():
    pictures = noise(8)
    views, found = rendered(pictures, blur=0.6)
    assert 0 < np.count_nonzero(views["sigma"]) < 8
    for picture, sigma, image in zip(pictures, views["sigma"], found, strict=True):
        pixels = np.asarray(picture) / 255
        expected = ndimage.gaussian_filter(pixels, sigma, mode="mirror", radius=6, axes=(0, 1))
        np.testing.assert_allclose(image, expected, atol=1e-5)


@pytest.mark.parametrize("area", [(0.08, 1.0), (0.05, 0.14)])
@pytest.mark.parametrize("extent", [(500, 375), (60, 400)])
def test_crops_are_distributed_as_torchvisions(area, extent):
    torch.manual_seed(0)
    picture = Image.new("1", extent)
    expected = np.array(
        [
            transforms.RandomResizedCrop.get_params(picture, area, (3 / 4, 4 / 3))
            for _ in range(1000)
        ]
    )
    left, top, right, bottom = crop_boxes(
        np.random.default_rng(0), np.tile(extent, (3000, 1)), area
    ).T
    assert (
        min(left.min(), top.min()) >= 0 and right.max() <= extent[0] and bottom.max() <= extent[1]
    )
    for ours, theirs in zip((top, left, bottom - top, right - left), expected.T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


def test_flips_mirror_and_erasing_fills_one_rectangle():
    [picture] = noise(1)
    pixels = np.asarray(picture) / 255
    _, flipped = rendered([picture] * 100, flip=0.5)
    mirrored = np.abs(flipped - pixels[:, ::-1]).max((1, 2, 3)) < 1e-6
    assert 35 < mirrored.sum() < 65
    np.testing.assert_allclose(flipped[~mirrored] - pixels, 0, atol=1e-6)
    views, erased = rendered([picture] * 5, erase=1.0)
    for (left, top, right, bottom), image in zip(views["erased"].astype(int), erased, strict=True):
        expected = pixels.copy()
        expected[top:bottom, left:right] = ERASE_FILL
        assert right > left and bottom > top
        np.testing.assert_allclose(image, expected, atol=1e-6)


@pytest.mark.parametrize("extent", [(500, 375), (64, 64)])
@pytest.mark.parametrize("size", [84, 224])
def test_the_benchmark_view_is_torchvisions_resize_and_centre_crop(extent, size):
    [picture] = noise(1, *extent)
    side = int(1.15 * size)
    expected = functional.center_crop(functional.resize(picture, [side, side]), [size])
    found = Preprocessing(size).resize(np.asarray(picture), crop=True)
    np.testing.assert_allclose(found.numpy().astype(int), np.asarray(expected, int), atol=1)
