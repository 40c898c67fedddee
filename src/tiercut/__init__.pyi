from .errors import TiercutError as TiercutError
