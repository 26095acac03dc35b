from selfinstruct.prompting.user_prompt import UserPrompt as WrittenPrompt  # MOVED  # noqa
