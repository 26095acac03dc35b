from selfinstruct.prompting.rationales import Demonstrator as Demonstrator  # MOVED  # noqa
