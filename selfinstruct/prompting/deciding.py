from selfinstruct.prompting.prompt import decision_for as decision_for  # MOVED  # noqa
