"""Random process trees, and a model of the pages they hold.

The processes run one step at a time, synchronized by marker files, so the true peak is known.
"""

import itertools
import random
from dataclasses import dataclass, field

STEP_COUNT = 24
MAX_PROCESSES = 7
MAX_MIB = 600


@dataclass
class MemoryRegion:
    pages: list[int]  # a MiB each
    shared: bool


@dataclass
class ProcessModel:
    tokens: list[object]
    regions: list[MemoryRegion] = field(default_factory=list)


def format_tokens(tokens: list[object]) -> str:
    return " ".join(f"[ {format_tokens(w)} ]" if isinstance(w, list) else str(w) for w in tokens)


class RandomProcessTree:
    """`hold_s` is how long each new peak lasts; with 0, some fall between any two samples."""

    def __init__(self, seed: int, hold_s: float) -> None:
        self.random = random.Random(seed)
        self.page_ids = itertools.count()
        self.hold_s = hold_s
        self.expected_mib = 0
        program: list[object] = []
        self.root = ProcessModel(program)
        self.processes = [self.root]
        operations = [
            self.allocate_private_region,
            self.allocate_private_region,
            self.fork_child,
            self.fork_child,
            self.write_pages,
            self.write_pages,
        ]
        operations += [
            self.allocate_shared_region,
            self.allocate_region_in_thread,
            self.allocate_transient_region,
            self.free_region,
            self.exec_image,
            self.exit_process,
        ]
        for step in range(STEP_COUNT):
            process = self.random.choice(self.processes)
            process.tokens += ["await", f"turn{step}"]
            # An operation may return another process, which then signals the next step.
            next_process = self.random.choice(operations)(process) or process
            next_process.tokens += [*self.update_peak(), "mark", f"turn{step + 1}"]
        for process in self.processes:
            process.tokens += ["await", f"turn{STEP_COUNT}"]
        self.script = f"workload mark turn0 {format_tokens(program)}"

    def get_allocated_mib(self) -> int:
        return len({page for p in self.processes for r in p.regions for page in r.pages})

    def update_peak(self, extra_mib: int = 0) -> list[object]:
        before, self.expected_mib = (
            self.expected_mib,
            max(self.expected_mib, self.get_allocated_mib() + extra_mib),
        )
        return ["sleep", self.hold_s] if self.expected_mib > before else []

    def choose_size_mib(self) -> int:
        return max(1, min(self.random.randint(10, 120), MAX_MIB - self.get_allocated_mib()))

    def add_region(self, process: ProcessModel, shared: bool = False) -> int:
        mib = self.choose_size_mib()
        process.regions.append(MemoryRegion([next(self.page_ids) for _ in range(mib)], shared))
        return mib

    def allocate_private_region(self, process: ProcessModel) -> None:
        process.tokens += ["hold", self.add_region(process)]

    def allocate_shared_region(self, process: ProcessModel) -> None:
        process.tokens += ["shared", self.add_region(process, shared=True)]

    def allocate_region_in_thread(self, process: ProcessModel) -> None:
        process.tokens += ["threads", 1, ["hold", self.add_region(process)], "join"]

    def allocate_transient_region(self, process: ProcessModel) -> None:
        mib = self.choose_size_mib()
        process.tokens += ["hold", mib, *self.update_peak(mib), "free"]

    def free_region(self, process: ProcessModel) -> None:
        if process.regions:
            process.regions.pop()
            process.tokens.append("free")

    def write_pages(self, process: ProcessModel) -> None:
        if process.regions and not process.regions[-1].shared:
            pages = process.regions[-1].pages
            mib = min(self.choose_size_mib(), len(pages))
            pages[:mib] = [next(self.page_ids) for _ in range(mib)]
            process.tokens += ["write", mib]

    def fork_child(self, process: ProcessModel) -> ProcessModel | None:
        if len(self.processes) == MAX_PROCESSES:
            return None
        # A fork has shared memory in its RSS only once it has touched it.
        child = ProcessModel(
            ["read"], [MemoryRegion(list(r.pages), r.shared) for r in process.regions]
        )
        process.tokens += ["fork", 1, child.tokens]
        self.processes.append(child)
        return child

    def exec_image(self, process: ProcessModel) -> None:
        image: list[object] = []
        process.tokens += ["exec", image]
        process.tokens, process.regions = image, []

    def exit_process(self, process: ProcessModel) -> ProcessModel | None:
        if process is self.root:
            return None
        # A process cannot signal after its exit, so the root sleeps until it has exited.
        marker_name = f"leaving{next(self.page_ids)}"
        process.tokens += ["mark", marker_name]
        self.processes.remove(process)
        self.root.tokens += ["await", marker_name, "sleep", 0.1]
        return self.root
