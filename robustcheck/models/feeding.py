"""Keeping a device busy: lanes of cores with a batch each, or batches made ahead of a GPU."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


@contextmanager
def lane_pool(lanes: int) -> Iterator[ThreadPoolExecutor]:
    """Workers that share torch's threads evenly."""
    threads = torch.get_num_threads()
    try:
        yield _pool(lanes, threads // lanes, os.getpid())
    finally:
        torch.set_num_threads(threads)  # A worker's setting also becomes that of threads yet to start.


@cache
def _pool(workers: int, threads: int | None, process: int) -> ThreadPoolExecutor:
    """Kept from pass to pass, with each worker's memory and kernels. A forked process needs its own."""

    def start() -> None:
        if threads:
            torch.get_num_threads()  # A thread's first call takes on the common setting.
            torch.set_num_threads(threads)

    return ThreadPoolExecutor(workers, "robustcheck", start)


def preparing_pool() -> ThreadPoolExecutor:
    """One thread that makes the next batch while the model has all the cores."""
    return _pool(1, None, os.getpid())


def ahead[Item, Made](
    pool: ThreadPoolExecutor, make: Callable[[Item], Made], items: Iterable[Item], depth: int
) -> Generator[Made]:
    """Like pool.map, but with at most `depth` results waiting. Once it is closed, nothing of it runs."""
    waiting: deque[Future[Made]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        wait([future for future in waiting if not future.cancel()])


def overlapped[Item](
    prepare: Callable[[Item], Tensor],
    forward: Callable[[Item, Tensor], Tensor],
    items: Iterable[Item],
    device: torch.device,
) -> Generator[Tensor]:
    """Each item's scores, on the CPU. The model's stream never waits for the host."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)

    def make(item: Item) -> tuple[Item, Tensor, torch.cuda.Event]:
        # A corruption that needs the CPU then waits for this stream, not for the model.
        with torch.cuda.stream(side):
            return item, prepare(item), side.record_event()

    workers = min(8, os.process_cpu_count() or 1)
    batches = ahead(_pool(workers, None, os.getpid()), make, items, workers)
    behind: deque[tuple[Tensor, torch.cuda.Event]] = deque()
    try:
        for item, inputs, ready in batches:
            main.wait_event(ready)
            inputs.record_stream(main)
            behind.append((forward(item, inputs).to("cpu", non_blocking=True), main.record_event()))
            if len(behind) > 2:
                behind[0][1].synchronize()  # Two later batches are queued by now.
                yield behind.popleft()[0]
        main.synchronize()
        yield from (scores for scores, _ in behind)
    finally:
        batches.close()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """All threads share one, because corruptions share tables whose memory is reused in stream order."""
    return torch.cuda.Stream(device)
