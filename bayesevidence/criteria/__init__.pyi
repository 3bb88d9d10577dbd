from . import sic as sic
