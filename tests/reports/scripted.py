"""A model whose every answer is known, and text that would be markup if it were not escaped."""

import re

import selfinstruct
from tests.server import LABELS
from tests.support import pairs

AWKWARD = ["a_b & 5% $x$ #{~^\\}", "[red]x|y[/red]", "=1+1", "<img src=x onerror=alert(1)>"]
SCRIPT = "</script><script>document.title = 'broken'</script><!--"
ITEMS = [row | {"genre": "news" if n < 18 else "fiction"} for n, row in enumerate(pairs(30, "{{ x }} <b>"))]
LONG = "🙂 Musing. " * 400 + "Needle. " + "More musing. " * 400
RAMBLING = "The answer is neutral.\n\nPremise: More 🙂.\nHypothesis: Less.\nResponse: The answer is Contradiction."


class Scripted(selfinstruct.Backend):
    """Without rationales the learner says neutral. With them it is right, but for item 1, and silent on item 2."""

    def identity(self):
        return super().identity() | {"quantization": "int8"}

    def generate(self, requests):
        for index, request in enumerate(requests):
            prompt = str(request.prompt.messages)
            number = int(re.findall(r"Claim (\d+)", prompt)[-1])
            rationales = prompt.count("Because ground")
            if self.model.model == "flaky" and number == 5:
                yield index, selfinstruct.Failure("server", "It broke.")
                continue
            notes = ("Requests go without reasoning_effort",) if self.model.model == "flaky" and rationales else ()
            text = self.text(number, rationales, request.sampling.sample)
            yield index, selfinstruct.Completion(text, "stop", 100 + 50 * rationales, 10, notes=notes)

    def text(self, number, rationales, sample):
        if self.model.model == "voter":
            return f"{SCRIPT} Musing {number}-{sample}. The answer is {LABELS[sample % 2]}."
        if self.model.model == "rambler":
            return RAMBLING
        if self.model.model == "acme/stubborn":
            return "contradiction"
        if not rationales:
            return "neutral"
        label = {1: "entailment", 2: "unknown"}.get(number, ITEMS[number]["label"])
        return f"{LONG if number == 3 else ''}Because 🙂 {SCRIPT}, the answer is {label}.\n\nPremise: More."
