from selfinstruct.models.cache import request_keys as request_keys  # MOVED  # noqa
