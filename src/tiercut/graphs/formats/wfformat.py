"""WfFormat 1.5, from the WfCommons project."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from tiercut.errors import InputError
from tiercut.graphs.formats.imported import Content, amount, rates, unsized_note
from tiercut.graphs.formats.workflow import Job, from_jobs

READING = "WfFormat: a task's recorded runtime is seconds on the device, and sizes are bytes."


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


class _Task(_Part):
    id: str
    parents: list[str] = []
    children: list[str] = []
    input_files: list[str] = []
    output_files: list[str] = []


class _File(_Part):
    id: str
    size_in_bytes: float | None = None


class _Run(_Part):
    id: str
    runtime_in_seconds: float | None = None


class _Specification(_Part):
    tasks: list[_Task]
    files: list[_File] = []


class _Execution(_Part):
    tasks: list[_Run]


class _Workflow(_Part):
    specification: _Specification
    execution: _Execution


class _Instance(_Part):
    workflow: _Workflow


def read_wfformat(parsed: Content) -> Content:
    if (version := str(parsed.get("schemaVersion"))) in ("1.0", "1.1", "1.2", "1.3", "1.4"):
        raise InputError(f"it is WfFormat {version}, and tiercut reads 1.5. Convert it first")
    workflow = _Instance.model_validate(parsed).workflow
    tasks, files = workflow.specification.tasks, workflow.specification.files
    sized = [file for file in files if file.size_in_bytes is not None]
    sizes = {file.id: amount(file.size_in_bytes, f"the size of file {file.id}") for file in sized}
    runtimes = {run.id: run.runtime_in_seconds for run in workflow.execution.tasks}
    jobs = [_job(task, runtimes.get(task.id), sizes) for task in tasks]
    dependencies = [(parent, task.id) for task in tasks for parent in task.parents]
    dependencies += [(task.id, child) for task in tasks for child in task.children]
    unsized = {file for job in jobs for file in job.reads | job.writes} - sizes.keys()
    reading = READING + unsized_note(len(unsized), "files")
    return from_jobs(jobs, dependencies) | {"system": rates(1), "reading": reading}


def _job(task: _Task, runtime_s: float | None, sizes: dict[str, float]) -> Job:
    reads = {file: sizes.get(file, 0) for file in task.input_files}
    writes = {file: sizes.get(file, 0) for file in task.output_files}
    return Job(task.id, amount(runtime_s, f"the runtime of task {task.id}"), reads, writes)
