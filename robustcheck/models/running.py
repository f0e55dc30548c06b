"""Running a model over images, as fast as the device allows."""

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from robustcheck.data.store import Pixels
from robustcheck.errors import RobustcheckError
from robustcheck.models.devices import borrowed, true_fp32
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.winograd import WinogradConvolutions, winograd_kernels
from robustcheck.seeding import seeded

Change = Callable[[Tensor], Tensor]

# Input pixels in a batch. On a CPU, for each thread: more, and the activations outgrow the cache.
_CPU_PIXELS = 4 * 224 * 224
_GPU_PIXELS = 256 * 224 * 224
_LARGEST_BATCH = 2048


class Runner:
    """Remembers, from pass to pass, the batch size and memory layout that work for its model."""

    def __init__(self, model: LoadedModel, device: torch.device, seed: int) -> None:
        self._model = model
        self._device = device
        self._seed = seed
        self._layout = torch.channels_last
        self._largest_batch = _LARGEST_BATCH
        # It gains nothing when several threads share one batch, as they do for a user's own module.
        self._kernels = winograd_kernels(model.module, device) if model.thread_safe else {}

    def scores(self, images: Pixels, change: Change | None = None) -> Generator[Tensor]:
        """Yield the scores of `change(images)` in order, a batch at a time. Close it when done."""
        done = 0
        while done < len(images):
            threads = torch.get_num_threads()
            lanes = self._lanes(threads)
            size = self._batch_size(images[done:], lanes, threads // lanes)
            try:
                for scores in self._attempt(images[done:], change, size, lanes):
                    done += len(scores)
                    yield scores
            except torch.OutOfMemoryError:
                if size == 1:
                    raise RobustcheckError(
                        f"{self._model.name} runs out of memory on {self._device} with a single image. "
                        "Free the device, or pass --robust-device cpu."
                    ) from None
                self._largest_batch = size // 2
            except RuntimeError as error:
                # Code such as x.view(n, -1) needs the usual layout. Any other fault recurs in it.
                if self._layout == torch.contiguous_format:
                    size_given = self._model.preprocessing.input_size or images.shape[2:]
                    error.add_note(
                        f"{self._model.name} was given up to {size} images of {size_given} at a time. "
                        "If it takes another size, say so with Model(input_size=...)."
                    )
                    raise
                self._layout = torch.contiguous_format

    def _lanes(self, threads: int) -> int:
        """How many batches run at once. Cores that each have their own do not wait for each other."""
        if self._device.type != "cpu" or not self._model.thread_safe:
            return 1
        return max(lanes for lanes in (1, 2, 3, 4) if threads % lanes == 0)

    def _batch_size(self, images: Pixels, lanes: int, threads: int) -> int:
        height, width = self._model.preprocessing.input_size or images.shape[2:]
        budget = _CPU_PIXELS * threads if self._device.type == "cpu" else _GPU_PIXELS
        if self._kernels:  # Each batch reads those large kernels anew.
            budget *= 2
        most = max(1, min(budget // (height * width), self._largest_batch))
        # Batches of one size, as many for each lane, leave no core idle.
        batches = lanes * -(-len(images) // (most * lanes))
        return int(-(-len(images) // batches))

    def _attempt(self, images: Pixels, change: Change | None, size: int, lanes: int) -> Generator[Tensor]:
        module, device = self._model.module, self._device
        kernels = dict(self._kernels)  # Four times the weights' size, so they go when the pass ends.

        def run(start: int) -> Tensor:
            with torch.no_grad():
                batch = torch.tensor(images[start : start + size], device=self._device)
                batch = self._model.preprocessing.before_corruption(batch)
                inputs = self._model.preprocessing(change(batch) if change else batch)
                with WinogradConvolutions(kernels) if kernels else nullcontext():
                    output = module(inputs.contiguous(memory_format=self._layout))
                return self._scores_in(output, len(batch))

        starts = range(0, len(images), size)
        with true_fp32(device), seeded(device, self._seed), borrowed(module, device, self._layout):
            if lanes == 1:
                yield from map(run, starts)
                return
            threads = torch.get_num_threads()
            pool = ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,))
            try:
                yield from pool.map(run, starts)
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(threads)

    def _scores_in(self, output: Any, count: int) -> Tensor:
        if isinstance(output, Mapping):
            output = next(iter(output.values())) if len(output) == 1 else output.get("logits", output)
        output = getattr(output, "logits", output)
        if isinstance(output, tuple | list) and output:
            output = output[0]
        # A lone score an image may come squeezed. Whole numbers there are class labels, not scores.
        if isinstance(output, Tensor) and output.ndim < 2 and output.is_floating_point():
            output = output.reshape(-1, 1) if output.numel() == count else output[None]
        if isinstance(output, Tensor) and output.ndim == 2 and len(output) == count:
            return output.detach().float()
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise RobustcheckError(
            f"{self._model.name} must give one row of class scores an image, {count}×classes here, got {got}."
        )
