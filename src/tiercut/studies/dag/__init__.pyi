from .study import DagStudy as DagStudy
from .study import study_dag as study_dag
