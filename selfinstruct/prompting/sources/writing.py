from selfinstruct.prompting.helper import HelperSpec as Brief  # MOVED  # noqa
from selfinstruct.prompting.helper import RationaleJob as RationaleJob  # MOVED  # noqa
from selfinstruct.prompting.helper import RationaleWriter as RationaleWriter  # MOVED  # noqa
