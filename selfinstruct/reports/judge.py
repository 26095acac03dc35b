from selfinstruct.reports.notes import UNRATED as UNRATED  # MOVED  # noqa
from selfinstruct.reports.numbers import two_decimals as score_text  # MOVED  # noqa
