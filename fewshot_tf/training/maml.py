"""MAML's outer loop (Finn et al., ICML 2017): the queries' loss after the head's inner steps."""

import tensorflow as tf

from ..errors import FewShotError
from ..layers import serializable
from ..settings import Settings
from .batches import Batch
from .learner import Learner, Logs, accuracy


@serializable
class MetaLearner(Learner):
    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        if settings.head["name"] != "maml":
            raise FewShotError("the maml learner needs the maml head: leave head.name as it is")

    def objective(self, batch: Batch) -> Logs:
        """For one episode, without the episodes' axis; with the backbone's next "statistics"."""
        labels, truth = batch["support_labels"], batch["query_labels"]
        support, queries = tf.split(batch["images"], [labels.shape[0], -1])
        tuned = self.head.stepped(self.backbone, support, labels)
        logits, statistics = self.head.logits(self.backbone, tuned, queries, True)
        loss = self.head.loss(logits, truth)
        return {"loss": loss, "accuracy": accuracy(logits, truth), "statistics": statistics}

    def gradients(self, batch: Batch) -> tuple[Logs, list[tf.Tensor]]:
        """Summed over the episodes, one at a time: each holds every inner step's activations."""

        def of_episode(episode: Batch) -> tuple[Logs, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                logs = self.objective(episode)
            variables = [variable.value for variable in self.trainable_variables]
            return logs, tape.gradient(logs["loss"], variables, unconnected_gradients="zero")

        running = self.backbone.non_trainable_variables
        logs, gradients = tf.map_fn(
            of_episode,
            {name: batch[name] for name in ("images", "support_labels", "query_labels")},
            fn_output_signature=(
                dict.fromkeys(self.logged, tf.float32)
                | {"statistics": [tf.float32] * len(running)},
                [tf.float32] * len(self.trainable_variables),
            ),
            parallel_iterations=1,
        )
        # MAML never reads these, but another head on its backbone would.
        for statistic, values in zip(running, logs.pop("statistics"), strict=True):
            statistic.assign(tf.reduce_mean(values, 0))
        means = {name: tf.reduce_mean(values) for name, values in logs.items()}
        return means, [tf.reduce_sum(each, 0) for each in gradients]
