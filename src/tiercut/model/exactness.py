"""Tensors at which a cut would change the model's answers."""

import numpy as np

from tiercut.model.model import Model
from tiercut.model.work import Work


def inexact_tensors(model: Model, work: Work) -> set[str]:
    made = {name for operation in work.operations for name in operation.outputs}
    inexact = {name for name in made if work.dtypes.get(name) == np.float16}
    if any(operation.op_type == "QuantizeLinear" for operation in work.operations):
        inexact |= {name for name in made if work.dtypes.get(name) != np.uint8}
    return inexact
