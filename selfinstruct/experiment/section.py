from selfinstruct.experiment.validation import Section as Section  # MOVED  # noqa
from selfinstruct.experiment.validation import Text as Text  # MOVED  # noqa
from selfinstruct.experiment.validation import Texts as Texts  # MOVED  # noqa
from selfinstruct.experiment.validation import refusal as refusal  # MOVED  # noqa
