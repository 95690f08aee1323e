"""Drawing episodes: N classes, then K + Q distinct images of each, the first K as support."""

import numpy as np

from ..errors import FewShotError
from .images import ImageSet

CONCENTRATION = 2.0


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


def draw_imbalanced(
    random: np.random.Generator, members: list[np.ndarray], ways: int, shots: int, queries: int
) -> np.ndarray:
    """As `draw_episode`, but a row's queries are of any of the classes.

    The classes' shares follow a Dirichlet distribution (Veilleux et al., NeurIPS 2021). A class
    that runs out of images leaves its place to the others.
    """
    classes = random.choice(len(members), ways, replace=False)
    groups = [random.permutation(members[c]) for c in classes]
    room = np.array([len(group) - shots for group in groups])
    shares, counts = random.dirichlet([CONCENTRATION] * ways), np.zeros(ways, int)
    while missing := ways * queries - counts.sum():
        open_shares = shares * (counts < room)
        counts = np.minimum(
            room, counts + random.multinomial(missing, open_shares / sum(open_shares))
        )
    chosen = np.concatenate([g[shots : shots + n] for g, n in zip(groups, counts, strict=True)])
    return np.hstack([[group[:shots] for group in groups], chosen.reshape(ways, queries)])


def draw_episodes(
    images: ImageSet,
    ways: int,
    shots: int,
    queries: int,
    count: int,
    seed: int,
    imbalanced: bool = False,
) -> np.ndarray:
    """[count, ways, shots + queries]. Episode i is the same for every model and every count."""
    if shortage := episode_shortage(images, ways, shots, queries):
        raise FewShotError(f"{shortage}; lower --ways, --shots or --queries")
    members = images.members()
    return np.stack(
        [
            draw_imbalanced(random, members, ways, shots, queries)
            if imbalanced
            else draw_episode(random, members, ways, shots + queries)
            for random in (np.random.default_rng([seed, episode]) for episode in range(count))
        ]
    )


def query_ways(images: ImageSet, episodes: np.ndarray, shots: int) -> np.ndarray:
    """[episodes, queries]: which of its episode's classes each query is of."""
    queries = split_episodes(episodes, shots)[1]
    return (images.labels[queries][..., None] == images.labels[episodes[:, None, :, 0]]).argmax(-1)


def split_episodes(episodes: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
    """[..., ways, shots + queries] to the support's and the queries' indices, class by class."""
    batch = episodes.shape[:-2]
    return episodes[..., :shots].reshape(*batch, -1), episodes[..., shots:].reshape(*batch, -1)


def one_hot_labels(episodes: int, ways: int, per_class: int) -> np.ndarray:
    """The labels that go with `split_episodes`, [episodes, ways × per_class, ways]."""
    return np.tile(np.eye(ways, dtype=np.float32).repeat(per_class, 0), (episodes, 1, 1))
