from selfinstruct.experiment.schema import BlockSpec as BlockSpec  # MOVED  # noqa
