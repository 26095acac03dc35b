"""To be deleted, once its callers use the methods."""

from selfinstruct.experiment.load import ExperimentFile

targets_of = ExperimentFile.targets
helper_of = ExperimentFile.helper
all_models = ExperimentFile.models
