from selfinstruct.corpus.locate import DownloadError as DownloadError  # MOVED
from selfinstruct.corpus.locate import download as download  # MOVED
