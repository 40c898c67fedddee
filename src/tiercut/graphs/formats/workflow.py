"""Jobs that read and write named files, as a task graph."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tiercut.graphs.formats.imported import Content


class Job(NamedTuple):
    id: str
    work: float
    reads: dict[str, float]  # bytes by file
    writes: dict[str, float]


def from_jobs(jobs: list[Job], dependencies: list[tuple[str, str]]) -> Content:
    """A file that no job writes starts on the device; one that none reads must end there.

    Where jobs disagree on a file's size, its writer is right, or else the largest.
    """
    reads = list(_reads(jobs, set(dependencies)))
    edges = [
        {"from": writer.id, "to": job.id, "item": file, "bytes": writer.writes[file]}
        for job, file, writer in reads
        if writer
    ]
    joined = {(edge["from"], edge["to"]) for edge in edges}
    edges += [{"from": a, "to": b, "bytes": 0} for a, b in dependencies if (a, b) not in joined]
    inputs, passed_on = _inputs(reads), {(writer.id, file) for _, file, writer in reads if writer}
    return {"tasks": [_task(job, inputs[job.id], passed_on) for job in jobs], "edges": edges}


def _reads(jobs: list[Job], dependencies: set[tuple[str, str]]) -> Iterator[tuple[Job, str, Job | None]]:
    """Each file that a job reads, with its writer. Of several writers, the job's own parents count."""
    writers: dict[str, dict[str, Job]] = defaultdict(dict)
    parents: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        for file in job.writes:
            writers[file][job.id] = job
    for parent, child in sorted(dependencies):
        parents[child].append(parent)
    for job in jobs:
        for file in job.reads:
            known = writers[file]
            own = [known[name] for name in parents[job.id] if name in known] if len(known) > 1 else []
            first = next(iter(known.values()), None)
            yield from ((job, file, writer) for writer in own)
            if not own:
                is_earlier = first and first is not job and (job.id, first.id) not in dependencies
                yield job, file, first if is_earlier else None


def _inputs(reads: list[tuple[Job, str, Job | None]]) -> dict[str, dict[str, float]]:
    unwritten = [(job, file) for job, file, writer in reads if writer is None]
    largest: dict[str, float] = defaultdict(float)
    inputs: dict[str, dict[str, float]] = defaultdict(dict)
    for job, file in unwritten:
        largest[file] = max(largest[file], job.reads[file])
    for job, file in unwritten:
        inputs[job.id][file] = largest[file]
    return inputs


def _task(job: Job, inputs: dict[str, float], passed_on: set[tuple[str, str]]) -> Content:
    return {
        "id": job.id,
        "work": job.work,
        "input_bytes": sum(job.reads.values()),
        "output_bytes": sum(job.writes.values()),
        "inputs": inputs,
        "outputs": {file: size for file, size in job.writes.items() if (job.id, file) not in passed_on},
    }
