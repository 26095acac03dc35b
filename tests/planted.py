"""A target in the test's own process, whose every response the test decides."""

import random
import re

import selfinstruct
from selfinstruct.models.backend import Backend
from tests.server import LABELS


class Planted(Backend):
    """`respond` takes the prompt's text, the item's number, seeded dice and the model's name."""

    respond = None

    def generate(self, requests):
        for index, request in enumerate(requests):
            prompt = "\n".join(message["content"] for message in request.prompt.messages)
            number = int(re.findall(r"Claim (\d+)", prompt)[-1])
            dice = random.Random(f"{self.model.model} {prompt} {request.sampling.sample}")
            response = type(self).respond(prompt, number, dice, self.model.model)
            yield index, selfinstruct.Completion(response) if isinstance(response, str) else response


def answer(number, is_right=True):
    return f"The answer is {LABELS[(number + (not is_right)) % 3]}."


def by_skill(prompt, number, dice, model):
    """Right as often as the instruction says, as in "Skill 80"."""
    return answer(number, dice.random() < int(re.search(r"Skill (\d+)", prompt)[1]) / 100)


def skilled(**skills):
    return {name: {"instruction": f"Skill {skill} of {name}."} for name, skill in skills.items()}
