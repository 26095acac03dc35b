from selfinstruct.corpus.items import NewRow as NewRow  # MOVED  # noqa
from selfinstruct.corpus.items import NewRows as NewRows  # MOVED  # noqa
