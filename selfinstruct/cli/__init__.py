"""The process around the commands: notices, signals and exit codes."""

import logging
import os
import signal
import sys
import traceback

from selfinstruct.cli.commands import app
from selfinstruct.cli.streams import set_encodings
from selfinstruct.core.errors import InputError, RunError, log
from selfinstruct.core.memory import rare_collections


class _Notices(logging.Handler):
    """Prints each log message once, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        text = record.getMessage()
        if text not in self.said:
            self.said.add(text)
            tqdm.write(text, file=sys.stderr)


@rare_collections()
def main() -> None:
    debug = "--debug" in sys.argv
    log.addHandler(_Notices())
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    log.propagate = False
    for stopping in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopping, signal.default_int_handler)
    set_encodings()
    if not debug:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        app([argument for argument in sys.argv[1:] if argument != "--debug"], prog_name="selfinstruct")
    except SystemExit as exit:
        if exit.code == 130:
            log.error("Interrupted. The work so far is saved. Run the same command again to resume.")
        raise
    except Exception as error:
        log.debug("%s", traceback.format_exc().rstrip())
        expected = isinstance(error, InputError | RunError | OSError)
        log.error("Error: %s", error if expected else f"{type(error).__name__}: {error} (--debug shows where)")
        sys.exit(2 if isinstance(error, InputError) else 1)
