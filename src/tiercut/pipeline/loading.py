"""The pipeline that `app.py:pipeline` names."""

from pathlib import Path

from tiercut import plugins
from tiercut.errors import InputError
from tiercut.pipeline.pipeline import Pipeline


def is_pipeline(served: object) -> bool:
    """As opposed to a model. A Python file without a name counts, so that it gets the fitting message."""
    text = "" if isinstance(served, bytes) else str(served)
    return isinstance(served, Pipeline) or plugins.names_own_code(text) or text.endswith(".py")


def pipeline_name(spec: object) -> str:
    return "a pipeline" if isinstance(spec, Pipeline) else Path(str(spec)).name


def load_pipeline(spec: object) -> Pipeline:
    if isinstance(spec, Pipeline):
        return spec
    if not plugins.names_own_code(str(spec)):
        raise InputError(f"Name the pipeline in the file, as in {spec}:pipeline.")
    if not isinstance(found := plugins.import_named(str(spec)), Pipeline):
        raise InputError(f"{spec} is a {type(found).__name__}, not a tiercut.Pipeline.")
    return found
