"""The benchmark protocol: seeded episodes over features that are computed once."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf

from .. import progress
from ..data.checking import check_images
from ..data.episodes import draw_episodes, one_hot_labels, query_ways, split_episodes
from ..data.images import ImageSet
from ..data.opening import open_data
from ..embedding import Embedder
from ..errors import FewShotError
from ..heads import Head, head_name
from ..heads.tuning import TuningHead
from ..models import Model, load_model
from ..tuning import tuned_probabilities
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
    imbalanced: bool
    fine_tuned: bool  # the backbone learnt from each support set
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


def episode_accuracies(probabilities: np.ndarray, truth: np.ndarray | None = None) -> np.ndarray:
    """In percent, for each episode. Without `truth`, the queries come class by class."""
    _, queries, ways = probabilities.shape
    truth = np.arange(ways).repeat(queries // ways) if truth is None else truth
    return 100 * (probabilities.argmax(-1) == truth).mean(1)


def embed_used(
    embedder: Embedder, images: ImageSet, episodes: Sequence[np.ndarray], cache: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Features of only those images that the episodes use, and the episodes renumbered to them."""
    used = np.unique(np.concatenate([each.ravel() for each in episodes]))
    features = embedder.embed(images.subset(used), cache=cache)
    return features, [np.searchsorted(used, each) for each in episodes]


def accuracies(
    head: Head,
    embedder: Embedder,
    images: ImageSet,
    drawn: Mapping[int, np.ndarray],
    transductive: bool = False,
    cache: bool = True,
) -> dict[int, np.ndarray]:
    """Each episode's accuracy, for the episodes `drawn` for each number of shots."""
    if isinstance(head, TuningHead):
        found = [tuned_probabilities(head, embedder, images, e, k) for k, e in drawn.items()]
    else:
        features, renumbered = embed_used(embedder, images, list(drawn.values()), cache)
        found = [
            episode_probabilities(head, features, episodes, k, transductive)
            for k, episodes in zip(drawn, renumbered, strict=True)
        ]
    return {
        k: episode_accuracies(probabilities, query_ways(images, episodes, k))
        for (k, episodes), probabilities in zip(drawn.items(), found, strict=True)
    }


def can_refine(head: Head) -> bool:
    """Whether it has a transductive mode beside its plain one."""
    refines = type(head).transductive_scores is not Head.transductive_scores
    return refines and not isinstance(head, TuningHead)


def require_testable(head: Head, ways: int, transductive: bool, imbalanced: bool) -> None:
    head.require_ways(ways)
    if transductive and not (can_refine(head) or head.always_transductive):
        raise FewShotError(f"the {head_name(head)} head has no transductive mode")
    if imbalanced and head_name(head) == "gnn" and head.uses_other_queries:
        raise FewShotError(
            "with --protocol paper a GNN needs as many queries of each class: "
            "leave out --imbalanced"
        )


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
    imbalanced: bool = False,
    seed: int = 0,
    cache: bool = True,
    skip_bad: bool = False,
) -> list[EpisodicResult]:
    """A result for each data set and shot count. A seed gives every model the same episodes.

    `imbalanced` keeps the number of queries, and draws each class's share of them.
    """
    shots = [shots] if isinstance(shots, int) else shots
    sources = [data] if isinstance(data, str | Path) else data
    sets = [each if isinstance(each, ImageSet) else open_data(each) for each in sources]
    sets = [check_images(images, skip_bad=skip_bad) for images in sets]
    drawn = [
        {k: draw_episodes(s, ways, k, queries, episodes, seed, imbalanced) for k in shots}
        for s in sets
    ]
    model = load_model(model).at_size(image_size, head)
    scorer = model.head(head)
    require_testable(scorer, ways, transductive, imbalanced)
    name = head_name(scorer)
    embedder = Embedder(model, scorer.feature, crop=True)

    def results(images: ImageSet, draws: dict[int, np.ndarray]) -> Iterator[EpisodicResult]:
        refined = transductive and can_refine(scorer)
        for k, scores in accuracies(scorer, embedder, images, draws, refined, cache).items():
            _report_leaks(images, draws[k], k)
            yield EpisodicResult(
                *(model.name, images.name, name, ways, k, queries, episodes),
                *mean_interval(scores),
                transductive=transductive or scorer.always_transductive,
                imbalanced=imbalanced,
                fine_tuned=isinstance(scorer, TuningHead),
                protocol=getattr(scorer, "protocol", "inductive"),
                image_size=model.preprocessing.size,
                seed=seed,
                per_episode=scores,
            )

    return [row for pair in zip(sets, drawn, strict=True) for row in results(*pair)]


def _report_leaks(images: ImageSet, episodes: np.ndarray, shots: int) -> None:
    _, content = np.unique([file.digest for file in images.files], return_inverse=True)
    support, queries = split_episodes(episodes, shots)
    leaks = [
        (ours[first], theirs[second])
        for ours, theirs in zip(support, queries, strict=True)
        for _, firsts, seconds in [np.intersect1d(content[ours], content[theirs], False, True)]
        for first, second in zip(firsts[:1], seconds[:1], strict=True)
    ]
    if leaks:
        log.warning(
            "In %d of the %d-shot episodes a support image is also a query, such as %s and %s",
            *(len(leaks), shots),
            *(images.files[index].path for index in leaks[0]),
        )
