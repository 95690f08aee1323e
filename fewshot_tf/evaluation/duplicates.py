"""Finding images that are copies of one picture, even when resized or saved anew."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from ..data.decoding import decode_file
from ..data.images import ImageFile, ImageSet

SIDE = 32
# Both must hold: plain textures such as water differ little, and yet are not copies.
MIN_CORRELATION = 0.995
MAX_DIFFERENCE = 4.0  # root mean square, of 255


def first_copies(images: ImageSet) -> np.ndarray:
    """For each image, the index of the first that shows the same picture: its own, if none."""

    def thumbnail(file: ImageFile) -> np.ndarray:
        picture = Image.fromarray(decode_file(file, size=2 * SIDE, white_level=images.white_level))
        return np.asarray(picture.resize((SIDE, SIDE)), np.float32).reshape(-1, 3)

    with ThreadPoolExecutor() as pool:
        thumbnails = np.stack(list(pool.map(thumbnail, images.files)))
    patterns = (thumbnails - thumbnails.mean(1, keepdims=True)).reshape(len(images), -1)
    patterns /= np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1e-6)
    alike = np.concatenate(
        [rows @ patterns.T > MIN_CORRELATION for rows in np.array_split(patterns, 16)]
    )

    first = np.arange(len(images))
    by_digest: dict[str, int] = {}
    for index, file in enumerate(images.files):
        earlier = np.flatnonzero(alike[index, :index])
        gaps = np.square(thumbnails[earlier] - thumbnails[index]).mean((1, 2))
        same = [*earlier[gaps < MAX_DIFFERENCE**2], by_digest.setdefault(file.digest, index)]
        first[index] = first[same].min()
    return first
