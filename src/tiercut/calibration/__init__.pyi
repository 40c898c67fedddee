from .fit import Calibration as Calibration
from .fit import calibrate as calibrate
from .loads import drive_loads as drive_loads
