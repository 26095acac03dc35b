from selfinstruct.prompting.sheet import Sheet as Sheet  # MOVED  # noqa
from selfinstruct.prompting.sheet import write_sheet as write_sheet  # MOVED  # noqa
