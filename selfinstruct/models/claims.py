from selfinstruct.models.cache import claiming as claiming  # MOVED  # noqa
