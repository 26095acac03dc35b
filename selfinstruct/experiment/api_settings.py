from selfinstruct.experiment.model import FromEnvironment as FromEnvironment  # MOVED  # noqa
from selfinstruct.experiment.model import TextsOrSecrets as TextsOrSecrets  # MOVED  # noqa
from selfinstruct.experiment.model import SECRET_NAME as SECRET_NAME  # MOVED  # noqa
