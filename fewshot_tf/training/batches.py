"""Endless streams of training batches. Each is a pure function of (seed, replica, step)."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ..data.augmentation import Views, draw_views, render_views
from ..data.decoding import JPEG_MARGIN, decode_file
from ..data.episodes import draw_episode, one_hot_labels, split_episodes
from ..data.images import ImageError, ImageSet
from ..data.preprocessing import Preprocessing
from ..errors import FewShotError
from ..settings import Augmentation, Settings

Batch = dict[str, Any]
DECODED_BYTES = 512 * 2**20
SMALLEST_CROP_SIDE = 0.25  # of an image: large photographs are decoded finely enough for this


class Pictures:
    """Decoded images, of which at most `DECODED_BYTES` are kept."""

    def __init__(self, domains: Sequence[ImageSet], view_size: int) -> None:
        self.files = [(file, domain.white_level) for domain in domains for file in domain.files]
        self.size = round(view_size / SMALLEST_CROP_SIDE / 2)
        self._kept: dict[int, Image.Image] = {}
        self._room = DECODED_BYTES
        self.failures: list[ImageError] = []

    def __getitem__(self, index: int) -> Image.Image:
        if index in self._kept:
            return self._kept[index]
        file, white_level = self.files[index]
        try:
            picture = Image.fromarray(decode_file(file, size=self.size, white_level=white_level))
        except ImageError as error:
            self.failures.append(error)  # tf.data would pass on only its text, in a traceback
            raise
        picture = picture.reduce(max(1, min(picture.size) // (JPEG_MARGIN * self.size)))
        # Draws are uniform, so keeping the first images hits as often as any eviction rule.
        if (cost := 4 * picture.width * picture.height) <= self._room:
            self._kept[index] = picture
            self._room -= cost
        return picture


class TrainingData:
    """One or more source domains. Class numbers run on from one domain to the next."""

    def __init__(
        self,
        domains: Sequence[ImageSet],
        settings: Settings,
        preprocessing: Preprocessing,
        replicas: int = 1,
    ) -> None:
        self.domains, self.settings, self.preprocessing = domains, settings, preprocessing
        self.replicas, self.replica = replicas, 0
        self.pictures = Pictures(domains, preprocessing.size)
        self.starts = np.cumsum([0, *map(len, domains)])
        first_classes = np.cumsum([0, *(len(domain.classes) for domain in domains)])
        self.class_count = int(first_classes[-1])
        self.labels = np.concatenate([d.labels + first_classes[i] for i, d in enumerate(domains)])

    def for_replica(self, replica: int) -> "TrainingData":
        """The same images, with that replica's random draws."""
        other = copy.copy(self)
        other.replica = replica
        return other

    def first_domain(self) -> "TrainingData":
        other = TrainingData(self.domains[:1], self.settings, self.preprocessing)
        other.pictures, other.replica = self.pictures, self.replica
        return other

    def next_of(self, stream: Iterator[Batch]) -> Batch:
        try:
            return next(stream)
        except tf.errors.OpError as error:
            for failure in self.pictures.failures:
                raise FewShotError(f"{failure}; restore the image, then --resume") from error
            raise

    def steps_per_epoch(self, episodic: bool) -> int:
        """The replicas share an epoch's episodes or batches."""
        s = self.settings
        size = s.ways * (s.shots + s.queries) if episodic else s.batch_size
        count = s.episodes or max(1, len(self.labels) // size)
        return -(-count // (self.replicas * (s.episodes_per_step if episodic else 1)))

    def episodes(
        self, first_step: int, stream: int = 0, domain_at: Callable[[int], int] | None = None
    ) -> tf.data.Dataset:
        """Batches of E episodes; the domains take turns unless `domain_at(step)` picks one.

        images [E, S + Q, H, W, 3], the support first; support_labels [E, S, N] and query_labels
        [E, Q, N], one-hot and class by class; query_classes [E, Q], the source classes; with
        local crops, crops [E, Q, R, h, w, 3]; seed [2], for the learner's own random draws;
        progress, the share of the run's epochs that are over.
        """
        s = self.settings
        count, local = s.episodes_per_step, s.local_crops
        members = [domain.members() for domain in self.domains]

        def draw(step: int, random: np.random.Generator) -> Batch:
            domain = domain_at(step) if domain_at else step % len(members)
            chosen = [
                draw_episode(random, members[domain], s.ways, s.shots + s.queries)
                for _ in range(count)
            ]
            support, queries = split_episodes(np.stack(chosen) + self.starts[domain], s.shots)
            indices = np.concatenate([support, queries], 1)
            pictures = {index: self.pictures[index] for index in indices.flat}
            batch = {
                "images": self._views(random, [pictures[i] for i in indices.flat], s.augmentation),
                "support_labels": one_hot_labels(count, s.ways, s.shots),
                "query_labels": one_hot_labels(count, s.ways, s.queries),
                "query_classes": self.labels[queries].astype(np.int32),
                "progress": np.float32(step // self.steps_per_epoch(True) / max(1, s.epochs)),
            }
            if local:
                originals = [pictures[index] for index in queries.repeat(local.count)]
                batch["crops"] = self._views(random, originals, local, local.scale)
            return batch

        def render(batch: Batch) -> Batch:
            batch["images"] = self._render(batch["images"], s.augmentation, (count, -1))
            if local:
                batch["crops"] = self._render(batch["crops"], local, (count, -1, local.count))
            return batch

        return self._stream(first_step, stream, draw, render)

    def labelled(self, first_step: int, stream: int = 0) -> tf.data.Dataset:
        """Shuffled passes over all images: images [B, H, W, 3], classes [B] and seed [2]."""
        s, total = self.settings, len(self.labels)
        size = min(s.batch_size, total)

        @lru_cache(2)
        def order(sweep: int) -> np.ndarray:
            random = np.random.default_rng([s.seed, self.replica, stream, sweep, 1])
            return random.permutation(total)

        def draw(step: int, random: np.random.Generator) -> Batch:
            sweep, position = divmod(step, total // size)
            indices = order(sweep)[position * size : (position + 1) * size]
            return {
                "images": self._views(random, [self.pictures[i] for i in indices], s.augmentation),
                "classes": self.labels[indices].astype(np.int32),
            }

        def render(batch: Batch) -> Batch:
            return {**batch, "images": self._render(batch["images"], s.augmentation, (-1,))}

        return self._stream(first_step, stream, draw, render)

    def _views(
        self,
        random: np.random.Generator,
        pictures: list[Image.Image],
        augmentation: Augmentation,
        scale: float = 1.0,
    ) -> Views:
        size = max(1, round(self.preprocessing.size * scale))
        return draw_views(random, pictures, size, self.preprocessing.interpolation, augmentation)

    def _render(self, views: Views, augmentation: Augmentation, axes: tuple[int, ...]) -> tf.Tensor:
        images = render_views(views, self.preprocessing, augmentation)
        return tf.reshape(images, (*axes, *images.shape[1:]))

    def _stream(
        self,
        first_step: int,
        stream: int,
        draw: Callable[[int, np.random.Generator], Batch],
        render: Callable[[Batch], Batch],
    ) -> tf.data.Dataset:
        def sample(step: int) -> Batch:
            random = np.random.default_rng([self.settings.seed, self.replica, stream, step])
            return {"seed": random.integers(2**31, size=2, dtype=np.int32), **draw(step, random)}

        example = sample(first_step)
        arrays = tf.nest.flatten(example)

        def load(step: tf.Tensor) -> Batch:
            # Not `from_generator`, which makes malloc return memory at once and so slows steps.
            parts = tf.numpy_function(
                lambda step: tf.nest.flatten(sample(int(step))), [step], [a.dtype for a in arrays]
            )
            parts = [tf.ensure_shape(p, a.shape) for p, a in zip(parts, arrays, strict=True)]
            return render(tf.nest.pack_sequence_as(example, parts))

        return tf.data.Dataset.counter(first_step).map(load).prefetch(1)
