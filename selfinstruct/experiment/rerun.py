"""To be deleted, once its callers use the methods."""

from selfinstruct.experiment.load import HEADING as HEADING  # MOVED  # noqa
from selfinstruct.experiment.load import ExperimentFile

input_files = ExperimentFile.input_files
rerun_text = ExperimentFile.rerun_text
