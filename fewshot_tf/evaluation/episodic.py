"""The benchmark protocol: seeded episodes over features that are computed once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

from .. import progress
from ..data.checking import check_images
from ..data.episodes import draw_episodes, one_hot_labels, split_episodes
from ..data.images import ImageSet
from ..data.opening import open_data
from ..embedding import Embedder
from ..errors import FewShotError
from ..heads import Head, head_name
from ..models import Model, load_model
from .intervals import mean_interval

VALUES_PER_BATCH = 8_000_000  # of queries × classes × feature, which bounds a head's memory
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EpisodicResult:
    model: str
    data: str
    head: str
    ways: int
    shots: int
    queries: int
    episodes: int
    accuracy: float
    ci95: float
    transductive: bool
    protocol: str  # "paper": the head saw the other queries, and a GNN their labels too
    image_size: int
    seed: int
    per_episode: np.ndarray = field(repr=False, compare=False)


def episode_probabilities(
    head: Head, features: np.ndarray, episodes: np.ndarray, shots: int, transductive: bool = False
) -> np.ndarray:
    """[episodes, queries, ways], the queries class by class."""
    support, queries = split_episodes(episodes, shots)
    ways = episodes.shape[1]
    cost = max(queries.shape[1] * ways, support.shape[1]) * features[0].size
    size = 1 if head.uses_other_queries else max(1, VALUES_PER_BATCH // cost)
    shapes = [
        (1 if size == 1 else None, part.shape[1], *features.shape[1:])
        for part in (support, queries)
    ]

    @tf.function(input_signature=[tf.TensorSpec(shape) for shape in shapes])
    def probabilities(support: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
        labels = tf.tile(one_hot_labels(1, ways, shots), (tf.shape(support)[0], 1, 1))
        if transductive:
            return head.probabilities(head.transductive_scores(support, labels, queries))
        return head.probabilities(head.score(head.adapt(support, labels), queries))

    results = []
    with progress.task(f"{shots}-shot episodes", len(episodes)) as advance:
        for start in range(0, len(episodes), size):
            batch = slice(start, start + size)
            results.append(
                probabilities(features[support[batch]], features[queries[batch]]).numpy()
            )
            advance(len(results[-1]))
    return np.concatenate(results)


def episode_accuracies(probabilities: np.ndarray) -> np.ndarray:
    """In percent, for each episode."""
    _, queries, ways = probabilities.shape
    return 100 * (probabilities.argmax(-1) == np.arange(ways).repeat(queries // ways)).mean(1)


def embed_used(
    embedder: Embedder, images: ImageSet, episodes: Sequence[np.ndarray], cache: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Features of only those images that the episodes use, and the episodes renumbered to them."""
    used = np.unique(np.concatenate([each.ravel() for each in episodes]))
    features = embedder.embed(images.subset(used), cache=cache)
    return features, [np.searchsorted(used, each) for each in episodes]


def evaluate(
    model: str | Path | Model,
    data: Sequence[str | Path | ImageSet] | str | Path,
    *,
    head: str | None = None,
    ways: int = 5,
    shots: Sequence[int] | int = (1, 5),
    queries: int = 15,
    episodes: int = 600,
    image_size: int | None = None,
    transductive: bool = False,
    seed: int = 0,
    cache: bool = True,
    skip_bad: bool = False,
) -> list[EpisodicResult]:
    """A result for each data set and shot count. A seed gives every model the same episodes."""
    shots = [shots] if isinstance(shots, int) else shots
    sources = [data] if isinstance(data, str | Path) else data
    sets = [each if isinstance(each, ImageSet) else open_data(each) for each in sources]
    sets = [check_images(images, skip_bad=skip_bad) for images in sets]
    drawn = [[draw_episodes(s, ways, k, queries, episodes, seed) for k in shots] for s in sets]
    model = load_model(model).at_size(image_size)
    scorer = model.head(head)
    scorer.require_ways(ways)
    if transductive and type(scorer).transductive_scores is Head.transductive_scores:
        raise FewShotError(f"the {head_name(scorer)} head has no transductive mode")
    embedder = Embedder(model, scorer.feature, crop=True)

    def results(images: ImageSet, draws: list[np.ndarray]) -> Iterator[EpisodicResult]:
        features, renumbered = embed_used(embedder, images, draws, cache)
        for k, original, chosen in zip(shots, draws, renumbered, strict=True):
            _report_leaks(images, original, k)
            scores = episode_accuracies(
                episode_probabilities(scorer, features, chosen, k, transductive)
            )
            yield EpisodicResult(
                model.name,
                images.name,
                head_name(scorer),
                ways,
                k,
                queries,
                episodes,
                *mean_interval(scores),
                transductive,
                "paper" if scorer.uses_other_queries else "inductive",
                model.preprocessing.size,
                seed,
                scores,
            )

    return [row for pair in zip(sets, drawn, strict=True) for row in results(*pair)]


def _report_leaks(images: ImageSet, episodes: np.ndarray, shots: int) -> None:
    _, content = np.unique([file.digest for file in images.files], return_inverse=True)
    support, queries = split_episodes(episodes, shots)
    leaks = np.argwhere(content[support][:, :, None] == content[queries][:, None])
    if len(leaks):
        episode, first, second = leaks[0]
        log.warning(
            "In %d of the %d-shot episodes a support image is also a query, such as %s and %s",
            len(np.unique(leaks[:, 0])),
            shots,
            images.files[support[episode, first]].path,
            images.files[queries[episode, second]].path,
        )
