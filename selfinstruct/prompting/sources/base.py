from selfinstruct.prompting.rationales import RationaleSource as RationaleSource  # MOVED  # noqa
from selfinstruct.prompting.rationales import register_source as register_source  # MOVED  # noqa
