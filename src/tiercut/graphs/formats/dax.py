"""Pegasus DAX, with or without its XML namespace."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from tiercut.errors import InputError
from tiercut.graphs.formats.imported import Content, amount, rates, unsized_note
from tiercut.graphs.formats.workflow import Job, from_jobs

READING = "Pegasus DAX: a job's runtime is seconds on the device, and sizes are bytes."
JOB_TAGS = ("job", "dax", "dag")  # the last two run a whole workflow as one job
LINKS = ("input", "output", "inout", "none", "checkpoint")


def read_dax(text: str) -> Content:
    root = _parse(text)
    sizes = _largest_sizes(root)
    jobs = [_job(job, sizes) for job in root if job.tag in JOB_TAGS]
    dependencies = [
        (_required(parent, "ref"), _required(child, "ref"))
        for child in root.iterfind("child")
        for parent in child.iterfind("parent")
    ]
    unsized = {file for job in jobs for file in job.reads | job.writes} - sizes.keys()
    reading = READING + unsized_note(len(unsized), "files")
    return from_jobs(jobs, dependencies) | {"system": rates(1), "reading": reading}


def _parse(text: str) -> Element:
    """Tags and attributes lose their namespace and their capitals."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise InputError("it declares XML entities, which are not read. Write them out") from None
    except ParseError as error:
        raise InputError(f"the XML is broken: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {key.lower(): value for key, value in element.items()}
    if root.tag != "adag":
        raise InputError(f"its root element is <{root.tag}>, where a Pegasus DAX has <adag>")
    return root


def _largest_sizes(root: Element) -> dict[str, float]:
    """By file, for the jobs that use it without stating a size."""
    sizes: dict[str, float] = {}
    for element in (*root.iterfind("file"), *root.iterfind("*/uses")):
        if (stated := _stated_size(element)) is not None:
            sizes[_file(element)] = max(stated, sizes.get(_file(element), 0))
    return sizes


def _stated_size(element: Element) -> float | None:
    size = element.get("size", element.findtext("metadata[@key='size']"))
    return None if size is None else amount(size, f"the size of file {_file(element)}")


def _job(job: Element, sizes: dict[str, float]) -> Job:
    name = _required(job, "id")
    profile = job.findtext("profile[@key='runtime']")  # where DAX 3 keeps it
    work = amount(job.get("runtime", profile), f"the runtime of job {name}")
    return Job(name, work, _files(job, "input", sizes), _files(job, "output", sizes))


def _files(job: Element, link: str, sizes: dict[str, float]) -> dict[str, float]:
    stated = {_file(use): _stated_size(use) for use in job.iterfind("uses") if _link(use) in (link, "inout")}
    return {file: sizes.get(file, 0) if size is None else size for file, size in stated.items()}


def _file(element: Element) -> str:
    return element.get("name") or _required(element, "file")


def _link(use: Element) -> str:
    if (link := _required(use, "link").strip().lower()) not in LINKS:
        raise InputError(f"the link of file {_file(use)} is {link!r}. Use input, output or inout")
    return link


def _required(element: Element, attribute: str) -> str:
    if (value := element.get(attribute)) is None:
        raise InputError(f"the <{element.tag}> with {element.attrib} has no {attribute}. Add it")
    return value
