from selfinstruct.prompting.rationales import Helper as Helper  # MOVED  # noqa
from selfinstruct.prompting.helper import helper_spec as brief_for  # MOVED  # noqa
