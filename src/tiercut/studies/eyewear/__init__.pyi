from .study import EyewearStudy as EyewearStudy
from .study import study_eyewear as study_eyewear
