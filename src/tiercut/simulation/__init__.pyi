from .run import Run as Run
from .run import simulate as simulate
from .scenario import Phase as Phase
from .setup import Setup as Setup
