"""Load from several processes, because one cannot send as fast as a GPU answers."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from load import bodies, throughput

# The requests of this sending process.
requests: list[bytes] = []


def prepare(photos: list[Path], count: int) -> None:
    requests.extend(bodies(photos, count, 500, 10, seed=os.getpid()))


def send(port: int, rounds: int) -> int:
    throughput(port, requests * rounds)
    return len(requests) * rounds


class Senders(ProcessPoolExecutor):
    """Each process makes `count` requests of its own once, and sends them over and over."""

    def __init__(self, processes: int, photos: list[Path], count: int) -> None:
        super().__init__(processes, initializer=prepare, initargs=(photos, count))
        self.processes = processes

    def rate(self, ports: list[int], rounds: int) -> float:
        """The pairs a second of all the servers together, after a round to warm up."""
        spread = list(islice(cycle(ports), self.processes))
        list(self.map(send, spread, [1] * self.processes))
        start = time.perf_counter()
        return sum(self.map(send, spread, [rounds] * self.processes)) / (time.perf_counter() - start)
