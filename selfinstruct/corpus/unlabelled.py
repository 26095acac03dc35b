from selfinstruct.corpus.items import NewRow as NewRow  # MOVED
from selfinstruct.corpus.items import NewRows as NewRows  # MOVED
