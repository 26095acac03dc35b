from selfinstruct.prompting.template import clause as clause  # MOVED  # noqa
