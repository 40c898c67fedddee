from .links import read_link as read_link
from .trace import Trace as Trace
