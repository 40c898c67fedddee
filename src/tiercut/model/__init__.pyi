from .blocks import Blocks as Blocks
from .cuts import Cut as Cut
from .cuts import find_cuts as find_cuts
from .model import Model as Model
from .work import Operation as Operation
from .work import Work as Work
from .work import measure_work as measure_work
