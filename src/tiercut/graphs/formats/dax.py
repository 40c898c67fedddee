"""Pegasus DAX, with or without its XML namespace."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from tiercut.errors import InputError
from tiercut.graphs.formats.imported import Content, amount, rates
from tiercut.graphs.formats.workflow import Job, from_jobs

READING = "Pegasus DAX: a job's runtime is seconds on the device, and sizes are bytes."


def read_dax(text: str) -> Content:
    root = _parse(text)
    jobs = [_job(job) for job in root.iterfind("{*}job")]
    dependencies = [
        (_required(parent, "ref"), _required(child, "ref"))
        for child in root.iterfind("{*}child")
        for parent in child.iterfind("{*}parent")
    ]
    return from_jobs(jobs, dependencies) | {"system": rates(1), "reading": READING}


def _parse(text: str) -> Element:
    try:
        root = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise InputError("it declares XML entities, which are not read. Write them out") from None
    except ParseError as error:
        raise InputError(f"the XML is broken: {error}") from None
    if _tag(root) != "adag":
        raise InputError(f"its root element is <{_tag(root)}>, where a Pegasus DAX has <adag>")
    return root


def _job(job: Element) -> Job:
    name = _required(job, "id")
    profile = job.findtext("{*}profile[@key='runtime']")  # where DAX 3 keeps it
    work = amount(job.get("runtime", profile), f"the runtime of job {name}")
    return Job(name, work, _files(job, name, "input"), _files(job, name, "output"))


def _files(job: Element, name: str, link: str) -> dict[str, float]:
    used = [use for use in job.iterfind("{*}uses") if _required(use, "link").lower() in (link, "inout")]
    sizes = {use.get("name") or _required(use, "file"): use.get("size", 0) for use in used}
    return {file: amount(size, f"the size of {file} in job {name}") for file, size in sizes.items()}


def _required(element: Element, attribute: str) -> str:
    if (value := element.get(attribute)) is None:
        raise InputError(f"the <{_tag(element)}> with {element.attrib} has no {attribute}. Add it")
    return value


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]
