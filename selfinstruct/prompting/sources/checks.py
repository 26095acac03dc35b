from selfinstruct.prompting.helper_checks import check as check  # MOVED  # noqa
from selfinstruct.prompting.helper_checks import without_answers as without_answers  # MOVED  # noqa
