"""Requests that go in batches: their names there, and what becomes of each reply."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

from selfinstruct.core.errors import RunError
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Completion, Request
from selfinstruct.models.api.batch import Batches
from selfinstruct.models.api.batch_api import BatchApi
from selfinstruct.models.api.client import Client
from selfinstruct.models.api.dialect import Dialect, Draft
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.api.receipts import Receipts
from selfinstruct.models.api.reply import read_reply
from selfinstruct.models.backend import Outcome, by_prefix


class BatchedRequests:
    """The requests of one `generate`, by names that any run would give them."""

    def __init__(self, client: Client, dialect: Dialect, receipts: Receipts, requests: Sequence[Request]) -> None:
        self.dialect = dialect
        self.requests = requests
        self.batches = Batches(BatchApi(client, dialect.model.retries), receipts, dialect.path(requests[0]))
        self.indices = {_name(requests[index]): index for group in by_prefix(requests) for index in group}
        self._rejections_with_marks: dict[str, Fault] = {}

    def outcomes(self) -> Iterator[Outcome]:
        """Every request's outcome. One is sent again only when the server's word has changed its body."""
        pending = list(self.indices)
        while pending:
            rejected: list[str] = []
            yield from self._round(pending, rejected)
            pending = rejected

    def already_paid_for(self) -> Iterator[tuple[int, Completion]]:
        """The completions in the batches of earlier runs. The other requests are left to the caller."""
        for name, reply, dropped in self.batches.already_submitted(self.indices):
            index = self.indices[name]
            notes = self._draft(self.dialect, name, dropped).notes
            try:
                yield index, read_reply(reply, self.requests[index], self.dialect.model, notes)
            except Fault:
                continue

    def _round(self, names: list[str], rejected: list[str]) -> Iterator[Outcome]:
        sent_as = copy.copy(self.dialect)  # it goes on learning from the replies
        fatal_cause = None
        replies = self.batches.replies(
            names, lambda name: self._draft(sent_as, name, sent_as.dropped).body, sent_as.dropped
        )
        for name, reply, dropped in replies:
            index = self.indices[name]
            draft = self._draft(sent_as, name, dropped)
            try:
                completion = read_reply(reply, self.requests[index], self.dialect.model, draft.notes)
            except Fault as fault:
                fatal_cause = fatal_cause or fault.fatal_cause
                if self._worth_another_try(name, fault, draft):
                    rejected.append(name)
                else:
                    yield index, fault.failure()
            else:
                self.dialect.succeeded(draft, self._rejections_with_marks.get(name))
                yield index, completion
        if fatal_cause:  # only now, since the other replies are paid for
            raise RunError(f"{fatal_cause}.")

    def _worth_another_try(self, name: str, fault: Fault, sent: Draft) -> bool:
        if self.dialect.adapt(fault, sent):
            return True
        if self.dialect.might_be_marks(fault, sent):
            self._rejections_with_marks[name] = fault
            return True
        return False

    def _draft(self, dialect: Dialect, name: str, dropped: Mapping[str, str]) -> Draft:
        request = self.requests[self.indices[name]]
        # No second try is to be had, so a stop that must wait is applied here and not by the server.
        with_stop = not request.sampling.patient_stop
        return dialect.draft(request, with_stop, name not in self._rejections_with_marks, dropped)


def _name(request: Request) -> str:
    decision = [astuple(request.decision)] if request.decision else []
    return digest([request.prompt.messages, astuple(request.sampling), *decision])[:32]
