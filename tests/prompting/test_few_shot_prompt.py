from pathlib import Path

import pytest

import selfinstruct
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.saved_prompt import SavedPrompt


@pytest.mark.parametrize("format", ["chat", "plain", "alpaca"])
def test_a_stored_prompt_gives_the_requests_that_were_sent(experiment, server, format):
    Path("mine.jinja").write_text("{% block item %}{{ premise }} => {{ hypothesis }}{% endblock %}")
    own = {"rationale": "helper", "template": "mine.jinja", "answer": "first", "reminder": "both", "temperature": 0.5}
    experiment |= {"conditions": {"a": own}, "seeds": [3, 4], "target": server.model(format=format)}
    record = RunFolder(selfinstruct.run(experiment, limit=2).path).read()
    Path("mine.jinja").unlink()
    items = {item.id: item.example() for item in record.items}
    for response in record.responses:
        request = SavedPrompt(record, response).prompt().request(items[response.id])
        assert request.prompt == record.prompt_of(response)
        assert (request.sampling.temperature, request.sampling.seed) == (0.5, response.seed)
    assert len({response.prefix for response in record.responses}) == 2
