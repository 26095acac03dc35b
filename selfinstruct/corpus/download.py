from selfinstruct.corpus.locate import DownloadError as DownloadError  # MOVED  # noqa
from selfinstruct.corpus.locate import download as download  # MOVED  # noqa
