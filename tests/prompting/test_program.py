from pathlib import Path

import pytest

import selfinstruct
from selfinstruct.runs.folder import RunFolder
from selfinstruct.serving.saved import SavedProgram


@pytest.mark.parametrize("format", ["chat", "plain", "alpaca"])
def test_a_stored_prompt_gives_the_requests_that_were_sent(experiment, server, format):
    Path("mine.jinja").write_text("{% block item %}{{ premise }} => {{ hypothesis }}{% endblock %}")
    own = {"rationale": "helper", "template": "mine.jinja", "answer": "first", "reminder": "both", "temperature": 0.5}
    experiment |= {"conditions": {"a": own}, "seeds": [3, 4], "target": server.model(format=format)}
    record = RunFolder(selfinstruct.run(experiment, limit=2).path).read()
    Path("mine.jinja").unlink()
    for trial, response in record.responses:
        request = SavedProgram.of(record, trial).program().request(trial.item)
        assert request.prompt == response.prompt
        assert (request.sampling.temperature, request.sampling.seed) == (0.5, trial.seed)
    assert len({response.prompt.prefix for _, response in record.responses}) == 2
