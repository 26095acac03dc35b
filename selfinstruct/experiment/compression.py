from selfinstruct.experiment.condition import Compress as Compress  # MOVED  # noqa
