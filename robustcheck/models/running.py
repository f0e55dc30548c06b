"""Running a model over images, as fast as the device allows."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.decoding import Size, picture_of
from robustcheck.data.store import Pixels, in_batches
from robustcheck.data.synthetic import synthetic_images
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.models.devices import borrowed, brought_along, computing_in, in_eval_mode, true_fp32
from robustcheck.models.feeding import ahead, lane_pool, overlapped, preparing_pool
from robustcheck.models.hidden import hidden_in_eval_mode, hidden_modules
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.outputs import agree, near_ties, scores_in
from robustcheck.models.runtimes import Function, OnnxModel, onnx_runtime
from robustcheck.models.soundness import CPU, require_sound
from robustcheck.models.standins.choosing import (
    MODULE,
    TRACED_IMAGES,
    Memory,
    StandIn,
    best_stand_in,
    choice_key,
    known_stand_in,
    missing_library,
)
from robustcheck.models.tracing import Opaque, Trace, has_hooks, require_no_branch, trace
from robustcheck.models.transforms import PROBE_SIZES, Framed
from robustcheck.seeding import seeded
from robustcheck.wording import option

Change = Callable[[Tensor], Tensor]
Places = NDArray[np.intp]

# Input pixels in a batch. On a CPU, for each thread: more, and the activations outgrow the cache.
_CPU_PIXELS = 4 * 224 * 224
_GPU_PIXELS = 256 * 224 * 224
_LARGEST_BATCH = 2048
# Looking for a stand-in takes 2 to 6 s, so it waits until the module has this much work, done or in sight.
PAYING_SECONDS = 5.0
# Enough to tell whether two processes hold the same model.
PROBE_IMAGES = 4


class _Restart(Exception):
    """The rest of the pass must run in another way."""


class Runner:
    """Remembers, from pass to pass, the form, batch size and memory layout that work for its model."""

    def __init__(
        self,
        model: LoadedModel,
        size: Size,
        device: torch.device,
        seed: int,
        precision: str,
        is_unframed: bool = False,
    ) -> None:
        """`is_unframed` images still need the model's resize and crop when they have been corrupted."""
        if precision != "fp32" and isinstance(model.module, OnnxModel):
            raise RobustcheckError(
                t"{model.name} runs at the precision that it was exported with. Leave out "
                t"{option('precision')}."
            )
        self._model = model
        self.is_unframed = is_unframed
        self._finish = model.transform or (Framed(model.preprocessing) if is_unframed else None)
        self._size = model.preprocessing.input_size or size
        self.trial_size = self._size if is_unframed else size  # A camera's would be slow.
        if model.transform:
            self._size = model.transform.size_from(size)
            self.trial_size = PROBE_SIZES[0] if model.transform.size else size
        self.device = device
        self._seed = seed
        self._precision = precision
        self._layout = torch.channels_last
        self._brings_all = device.type != "cpu"
        self._largest_batch = _LARGEST_BATCH
        self._lock = threading.Lock()
        self._trace: Trace | None = None
        self._is_proven = False
        self._stand_in: StandIn | None = None
        self._spent, self._ran = 0.0, 0  # seconds and images
        self._has_looked = False
        self.images_to_come: int | None = None  # after this pass, if that is known
        self.is_plan_sure = False  # whether all of those will run
        self.memory: Memory | None = None  # of the stand-ins that earlier runs chose
        self.opacity: str | None = None  # why it cannot be known again in another run
        self.doubtful: Callable[[Tensor], Tensor] = near_ties  # the answers that rounding could change
        self.forms: set[str] = set()  # what has given its scores
        self.speed_advice: str | None = None

    def identity(self) -> str | None:
        """The same for models that are shown to do the same to an image."""
        if self._model.file_digest and not has_hooks(self._model.module):
            return digest(self._model.file_digest, onnx_runtime().__version__, self._own_form)
        if self._trace is None and self.opacity is None:
            with self._holding():
                self._traced()
        return self._trace.digest if self._trace else None

    @property
    def _own_form(self) -> str:
        """Reports name the run's device, so they must say where a model does not run on it."""
        module = self._model.module
        is_left_behind = isinstance(module, OnnxModel) and module.is_on_cpu and self.device != CPU
        return "ONNX Runtime on the CPU" if is_left_behind else MODULE

    def distrust(self, reason: str) -> None:
        self._trace, self.opacity = None, reason

    def rest(self) -> None:
        """Give up a stand-in's memory, which can be several times that of the weights."""
        if self._stand_in:
            self._stand_in, self._has_looked, self._spent, self._ran = None, False, 0.0, 0

    def scores(self, images: Pixels, places: Places, change: Change | None = None) -> Generator[Tensor]:
        """Yield the scores of `change(images[places])` in order, a batch at a time. Close it when done."""
        require_sound(self.device)
        in_sight = 0.0
        if self._model.transform:
            self._model.transform.require_repeatable(self.trial_size)
        if self._trace and not self._is_proven:
            with self._holding():
                self._proven()
        while len(places):
            if self._pays(in_sight, len(places)):
                self._find_stand_in(images, places, change)
            threads = torch.get_num_threads()
            lanes = self._lanes(threads, self._stand_in is not None)
            size = self._batch_size(len(places), lanes, threads // lanes)
            try:
                with self._holding(), closing(self._attempt(images, places, change, size, lanes)) as batches:
                    started, spent, done = time.perf_counter(), self._spent, 0
                    for scores in batches:
                        places, done = places[len(scores) :], done + len(scores)
                        yield scores
                        # The first batches are slow, so they say little of the rest.
                        self._spent = spent + (taken := time.perf_counter() - started)
                        self._ran += len(scores)
                        in_sight = taken / done * len(places) * (done >= 2 * lanes * size)
                        if in_sight and self.is_plan_sure:  # A third, since a search can be in vain.
                            in_sight += taken / done * (self.images_to_come or 0) / 3
                        if len(places) and self._pays(in_sight, len(places)):
                            break
            except _Restart:
                continue
            except torch.OutOfMemoryError:
                if size == 1:
                    raise RobustcheckError(
                        t"{self._model.name} runs out of memory on {self.device} with a single image. Free "
                        t"the device, or pass {option('device', 'cpu')}."
                    ) from None
                self._largest_batch = size // 2
            except AssertionError as error:
                if not str(error).startswith("Guard failed") or self._largest_batch == 1:
                    raise
                self._largest_batch = 1  # torch.export fixes the size of its example's batch.
            except (RuntimeError, TypeError) as error:
                if not self._adapt(error, size):
                    raise

    def _adapt(self, error: Exception, size: int) -> bool:
        """Whether there is another way to try. If not, the error gets a hint."""
        is_runtime = isinstance(error, RuntimeError)
        # Code such as x.view(n, -1) needs the usual layout. Any other fault recurs in it.
        if is_runtime and self._layout != torch.contiguous_format:
            self._layout = torch.contiguous_format
            return True
        if self.device.type != "cpu" and self.device.type in str(error).lower():
            if self._brings_all:  # Its code may keep a part on the CPU on purpose.
                self._brings_all = False
                return True
            error.add_note(
                f"The images were on {self.device}. If {self._model.name} or a corruption of yours works "
                "only on the CPU, pass --robust-device cpu, or make its tensors on the images' device."
            )
        elif is_runtime:
            error.add_note(
                f"{self._model.name} was given up to {size} images of {self._size} at a time. "
                "If it takes another size, say so with Model(input_size=...)."
            )
        return False

    @contextmanager
    def _holding(self) -> Iterator[None]:
        device, module = self.device, self._model.module
        helpers = [*self._model.helpers(), *hidden_modules(module)]
        with (
            true_fp32(device),
            seeded(device, self._seed),
            borrowed(module, device, self._layout),
            brought_along(device, module, *helpers) if self._brings_all else nullcontext(),
            in_eval_mode(*helpers),
        ):
            yield

    def _traced(self) -> Trace | None:
        """Call it while the module is held."""
        if self._trace or self.opacity:
            return self._trace
        if isinstance(self._model.module, Function | OnnxModel):
            self.opacity = "it is a function" if isinstance(self._model.module, Function) else "it has hooks"
            return None
        module, largest = self._model.module, self._largest(torch.get_num_threads())
        try:
            inputs = self._inputs(synthetic_images(self.trial_size)[: 2 * TRACED_IMAGES], None)
            with computing_in(self.device, self._precision), self._hidden_in_eval_mode(is_tracing=True):
                self._trace = trace(module, inputs[:TRACED_IMAGES], inputs[TRACED_IMAGES:], largest)
        except Opaque as reason:
            if isinstance(reason.__cause__, RuntimeError) and self._layout == torch.channels_last:
                self._layout = torch.contiguous_format
                with self._holding():
                    if not self._traced():
                        self._layout = torch.channels_last
                return self._trace
            self.opacity = str(reason)
        return self._trace

    def _proven(self) -> Trace | None:
        """The trace, if no image can leave it. Outcomes are stored only then, so a rerun skips this."""
        if (traced := self._traced()) and traced.has_own_code and not self._is_proven:
            inputs = self._inputs(synthetic_images(self.trial_size)[:TRACED_IMAGES], None)
            try:
                with computing_in(self.device, "fp32"):
                    require_no_branch(self._model.module, inputs)
            except Opaque as reason:
                self.distrust(str(reason))
        self._is_proven = True
        return self._trace

    def _lanes(self, threads: int, standing_in: bool) -> int:
        """How many batches run at once. Cores that each have their own do not wait for each other."""
        if self.device.type != "cpu" or not (standing_in or self._model.thread_safe):
            return 1
        return max(lanes for lanes in (1, 2, 3, 4) if threads % lanes == 0)

    def _largest(self, threads: int) -> int:
        budget = _CPU_PIXELS * threads if self.device.type == "cpu" else _GPU_PIXELS
        if self._stand_in:
            budget *= self._stand_in.batch_factor
        elif self._precision != "fp32":  # Each batch casts the weights anew.
            budget *= 2
        return max(1, min(budget // (self._size[0] * self._size[1]), self._largest_batch))

    def _batch_size(self, count: int, lanes: int, threads: int) -> int:
        # Batches of one size, as many for each lane, leave no core idle.
        batches = lanes * -(-count // (self._largest(threads) * lanes))
        return -(-count // batches)

    def _inputs(self, images: Pixels, change: Change | None) -> Tensor:
        layout = (stand_in.layout if (stand_in := self._stand_in) else None) or self._layout
        # A corruption's pixels do not depend on the model's precision.
        with computing_in(self.device, "fp32"):
            if self._finish:
                batches = (self._corrupted(batch, change) for batch in in_batches(images))
                pictures = (picture_of(each) for batch in batches for each in batch.cpu())
                inputs = self._stacked([*map(self._finish, pictures)]).to(self.device)
            else:
                inputs = self._model.preprocessing(self._corrupted(images, change))
            return inputs.contiguous(memory_format=layout)

    def _stacked(self, images: list[Tensor]) -> Tensor:
        if other := {tuple(each.shape[1:]) for each in images} - {self._size}:
            raise RobustcheckError(
                f"The transform of {self._model.name} gives images of {self._size} and of {min(other)}, "
                "which make no batch. End it with a crop or a resize to one size."
            )
        return torch.stack(images)

    def _corrupted(self, images: Pixels, change: Change | None) -> Tensor:
        batch, is_cuda = torch.from_numpy(np.asarray(images)), self.device.type == "cuda"
        batch = (batch.pin_memory() if is_cuda else batch).to(self.device, non_blocking=is_cuda)
        batch = self._model.preprocessing.before_corruption(batch)
        return change(batch) if change else batch

    def _attempt(
        self, images: Pixels, places: Places, change: Change | None, size: int, lanes: int
    ) -> Generator[Tensor]:
        stand_in = self._stand_in
        self.forms.add(stand_in.name if stand_in else self._own_form)

        def prepare(start: int) -> Tensor:
            return self._inputs(images[places[start : start + size]], change)

        def forward(start: int, inputs: Tensor) -> Tensor:
            with computing_in(self.device, self._precision):
                if stand_in:
                    return self._standing_in(stand_in, inputs, first=start == 0)
                return self._checking_trace(inputs) if start == 0 else self._forward(inputs)

        def run(start: int) -> Tensor:
            return forward(start, prepare(start)).cpu()

        starts = range(0, len(places), size)
        if self.device.type == "cuda":
            yield from overlapped(prepare, forward, starts, self.device)
        elif lanes == 1 and self._finish and torch.get_num_threads() > 1:
            with closing(ahead(preparing_pool(), prepare, starts, 1)) as batches:
                yield from map(forward, starts, batches, strict=True)
        elif lanes == 1:
            yield from map(run, starts)
        else:
            with lane_pool(lanes) as pool:
                yield from ahead(pool, run, starts, lanes + 1)

    def _forward(self, inputs: Tensor) -> Tensor:
        count = len(inputs)
        # The cache and the spot checks make batches of one, which a squeeze() in the module would ruin.
        if count == 1 < self._largest_batch and self._trace:
            inputs = inputs[[0, 0]].contiguous(memory_format=self._layout)
        with self._hidden_in_eval_mode():
            return scores_in(self._model.module(inputs), len(inputs), self._model.name)[:count]

    def _hidden_in_eval_mode(self, is_tracing: bool = False) -> AbstractContextManager[None]:
        return (
            nullcontext() if self._model.thread_safe else hidden_in_eval_mode(self._model.module, is_tracing)
        )

    def _checking_trace(self, inputs: Tensor) -> Tensor:
        """The cache files a pass under the trace, so each pass shows that the module still agrees."""
        if not (traced := self._trace):
            return self._forward(inputs)
        rows = [row % len(inputs) for row in range(TRACED_IMAGES)]
        expected = traced.graph(inputs[rows].contiguous(memory_format=self._layout))
        scores = self._forward(inputs)
        if not agree(expected, scores[rows]):
            self.distrust("it does not repeat what it did when it was traced")
        return scores

    def _standing_in(self, stand_in: StandIn, inputs: Tensor, first: bool) -> Tensor:
        """The module itself scores two images of each pass, and any whose answer rounding could change."""
        try:
            scores = stand_in.forward(inputs.clone()).view(len(inputs), -1)
        except Exception:  # It was tried on one size of batch only.
            self._stand_in = None
            raise _Restart from None
        doubtful = self.doubtful(scores)
        if first:  # What a corruption does to a model shows first at the ends of the range.
            levels = inputs.mean((1, 2, 3))
            doubtful[[int(levels.argmin()), int(levels.argmax())]] = True
        if not doubtful.any():
            return scores
        with self._lock:
            truth = self._forward(inputs[doubtful].contiguous(memory_format=self._layout))
        if not agree(scores, checked := scores.index_put((doubtful,), truth)):
            self._stand_in = None
            raise _Restart
        return checked

    def _pays(self, in_sight: float, left: int) -> bool:
        """`left` images of this pass are to go."""
        possible = self.device.type == "cpu" and self._precision == "fp32" and not self.opacity
        if not possible or self._has_looked or self._spent + in_sight < PAYING_SECONDS:
            return False
        if self.images_to_come is None:
            return True
        # A run that is nearly over would not win the search back. Its plan can fall short, though.
        to_come = (left + self.images_to_come) * self._spent / max(1, self._ran)
        return to_come >= PAYING_SECONDS or self._spent >= 3 * PAYING_SECONDS

    def _find_stand_in(self, images: Pixels, places: Places, change: Change | None) -> None:
        self._has_looked = True
        with self._holding():
            if not (traced := self._proven()):
                return
            lanes = self._lanes(threads := torch.get_num_threads(), True)
            size = self._batch_size(len(images) * lanes, lanes, threads // lanes)
            inputs = self._inputs(images[np.resize(places, max(size, TRACED_IMAGES + 1))], change)

            module, each = self._model.module, threads // lanes
            key = choice_key(module, traced, self._size, threads)
            known = ((self.memory and self.memory.read(key)) or b"").decode()

            def look() -> StandIn | None:
                with computing_in(self.device, "fp32"):
                    started = time.perf_counter()
                    truth = self._forward(inputs.clone())
                    if known:
                        return known_stand_in(known, module, traced, inputs, truth, each)
                    return best_stand_in(module, traced, inputs, truth, time.perf_counter() - started, each)

            with lane_pool(lanes) as pool:
                self._stand_in = None if known == MODULE else pool.submit(look).result()
        if self.memory and not known:
            self.memory.write(key, (self._stand_in.name if self._stand_in else MODULE).encode())
        self.speed_advice = None if self._stand_in else missing_library()
