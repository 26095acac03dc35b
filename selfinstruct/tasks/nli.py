from selfinstruct.tasks.classification import Nli as Nli  # MOVED
