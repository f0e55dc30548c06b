"""Trainings that run on a cluster."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from robustcheck.data.store import ImageStore
from robustcheck.parallel.cluster import Cluster, Ref
from robustcheck.parallel.packing import Packed
from robustcheck.scratch import scratch_folder
from robustcheck.settings import Settings
from robustcheck.training import trainer
from robustcheck.training.recipe import Recipe
from robustcheck.training.store import checkpoint_of
from robustcheck.training.zoo import Zoo


class ClusterZoo(Zoo):
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        super().__init__(settings)
        self._cluster = cluster
        self._sent: dict[str, Ref] = {}

    def sent(self, data: str) -> Ref:
        """The training images, on the cluster."""
        if data not in self._sent:
            self._sent[data] = self._cluster.pack(ImageStore(self._store(data).data))
        return self._sent[data]

    def _remotely(self, task: Callable[..., Any], name: str, recipe: Recipe) -> Any:
        pollution = [each.treatment for each in recipe.pollution]
        return self._cluster.result(
            self._cluster.submit(task, [self.sent(recipe.data)], pollution, name, recipe)
        )

    def estimate_seconds(self, name: str, recipe: Recipe, device: torch.device) -> float:
        return float(self._remotely(_estimate_on_node, name, recipe))

    def _trained(self, name: str, recipe: Recipe, device: torch.device, state_file: Path) -> bytes:
        self._settings.say(f"Training {name} on Ray.")
        return bytes(self._remotely(train_on_node, name, recipe))


def train_on_node(device: torch.device, store: Packed, pollution: object, name: str, recipe: Recipe) -> bytes:
    """`pollution` is sent so that the node knows a user's corruptions."""
    with scratch_folder() as folder:
        return checkpoint_of(trainer.train(name, recipe, store.open(), device, Path(folder, "state")))


def _estimate_on_node(
    device: torch.device, store: Packed, pollution: object, name: str, recipe: Recipe
) -> float:
    return trainer.estimate_seconds(name, recipe, store.open(), device)
