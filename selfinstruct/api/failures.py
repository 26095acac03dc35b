"""The errors of the commands that call a model after a run: `predict`, `faithfulness` and `judge score`."""

from collections.abc import Sequence

from selfinstruct.core.errors import RunError, counted
from selfinstruct.models.completer import BUDGET_USED_UP


def with_advice_to_resume(error: RunError) -> str:
    """The error's message, and how to continue. These commands read no experiment file, so a flag sets the budget."""
    advice = " To raise it, pass --set budget.tokens=N or budget.money=N." if BUDGET_USED_UP in str(error) else ""
    return f"{error}{advice} The responses so far are cached, so running the command again resumes it."


def requests_failed(messages: Sequence[str]) -> RunError:
    """The error for a command that finished, but for the requests that failed with these messages."""
    return RunError(
        f"{counted(len(messages), 'request')} failed, such as: {messages[0].rstrip('.')}. "
        "The other results are saved. Run the same command again to retry only the failed requests."
    )
