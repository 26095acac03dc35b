"""Requests that are sent one by one: in which order, and what becomes of each."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from selfinstruct.core.types import Completion, Request
from selfinstruct.models.api.dialect import Dialect
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.api.reply import read_reply
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.stopping import has_begun

if TYPE_CHECKING:
    from selfinstruct.models.api.client import Client


def sending_order(requests: Sequence[Request], dialect: Dialect) -> list[list[int]]:
    """The requests' indices, in stages that must not overlap.

    A marked prefix is in the provider's cache only once its first request is done. So that one goes ahead: alone for
    the first cell, and beside the cell before for the others.
    """
    leaders: list[list[int]] = []
    followers: list[list[int]] = []
    for group in by_prefix(requests):
        ahead = 1 if dialect.marks(requests[group[0]].prompt.prefix) else 0
        leaders.append(group[:ahead])
        followers.append(group[ahead:])
    rest: list[int] = []
    for next_leader, own_followers in zip([*leaders[1:], []], followers, strict=False):
        rest += next_leader + own_followers
    return [*leaders[:1], rest]


def complete(client: "Client", dialect: Dialect, request: Request) -> Completion:
    """One try at a request. Raises a Fault if it fails."""
    first = _post(client, dialect, request, with_stop=True)
    if not (request.sampling.patient_stop and first.finish_reason == "stop") or has_begun(first.text):
        return first
    # A server stops at once, where the default stop should have waited.
    second = _post(client, dialect, request, with_stop=False)
    return replace(second, finish_reason="stop") if second.finish_reason == "reasoning_length" else second


def _post(client: "Client", dialect: Dialect, request: Request, with_stop: bool) -> Completion:
    rejection_with_marks = None
    while True:  # each turn takes something out of the body for good
        draft = dialect.draft(request, with_stop, rejection_with_marks is None, dialect.dropped)
        try:
            started = time.monotonic()
            reply = client.post(dialect.path(request), draft.body)
            seconds = round(time.monotonic() - started, 4)
            completion = read_reply(reply, request, dialect.model, draft.notes)
        except Fault as fault:
            if dialect.adapt(fault, draft):
                continue
            if not dialect.might_be_marks(fault, draft):
                raise
            rejection_with_marks = fault
        else:
            dialect.succeeded(draft, rejection_with_marks)
            return replace(completion, seconds=seconds)
