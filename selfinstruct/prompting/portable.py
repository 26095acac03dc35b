from selfinstruct.prompting.user_prompt import as_template as as_template  # MOVED  # noqa
