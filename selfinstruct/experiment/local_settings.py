from selfinstruct.experiment.model import VLLM_OPTIONS as VLLM_OPTIONS  # MOVED  # noqa
