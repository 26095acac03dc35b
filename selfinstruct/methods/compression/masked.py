from selfinstruct.methods.compression.compressors import embedded as embedded  # MOVED
from selfinstruct.methods.compression.compressors import masked_forward as read  # MOVED  # noqa
