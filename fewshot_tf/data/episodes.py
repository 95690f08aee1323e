"""Drawing episodes: N classes, then K + Q distinct images of each, the first K as support."""

import numpy as np

from ..errors import FewShotError
from .images import ImageSet


def episode_shortage(images: ImageSet, ways: int, shots: int, queries: int) -> str | None:
    """Why this set cannot fill such episodes, if it cannot. Images are never repeated."""
    if len(images.classes) < ways:
        return f"{images.name} has {len(images.classes)} classes, too few for {ways}-way episodes"
    counts = np.bincount(images.labels)
    small = np.count_nonzero(counts < shots + queries)
    if not small:
        return None
    others = f" (as do {small - 1} more classes)" if small > 1 else ""
    return (
        f"class {images.classes[counts.argmin()]!r} of {images.name} has too few images{others}: "
        f"{counts.min()}, where {shots} shots and {queries} queries need {shots + queries}"
    )


def draw_episode(
    random: np.random.Generator, members: list[np.ndarray], ways: int, per_class: int
) -> np.ndarray:
    """Image indices, [ways, per_class]."""
    classes = random.choice(len(members), ways, replace=False)
    return np.stack([random.choice(members[c], per_class, replace=False) for c in classes])


def draw_episodes(
    images: ImageSet, ways: int, shots: int, queries: int, count: int, seed: int
) -> np.ndarray:
    """[count, ways, shots + queries]. Episode i is the same for every model and every count."""
    if shortage := episode_shortage(images, ways, shots, queries):
        raise FewShotError(f"{shortage}; lower --ways, --shots or --queries")
    members = images.members()
    return np.stack(
        [
            draw_episode(np.random.default_rng([seed, episode]), members, ways, shots + queries)
            for episode in range(count)
        ]
    )


def split_episodes(episodes: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
    """[..., ways, shots + queries] to the support's and the queries' indices, class by class."""
    batch = episodes.shape[:-2]
    return episodes[..., :shots].reshape(*batch, -1), episodes[..., shots:].reshape(*batch, -1)


def one_hot_labels(episodes: int, ways: int, per_class: int) -> np.ndarray:
    """The labels that go with `split_episodes`, [episodes, ways × per_class, ways]."""
    return np.tile(np.eye(ways, dtype=np.float32).repeat(per_class, 0), (episodes, 1, 1))
