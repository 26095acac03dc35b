"""Replies that list the likeliest tokens, for the scripted server."""

import math

from tests.server import completion


def listing(body, *positions, text=None):
    """A position is a token that is certain, or the probabilities of several, of which the first is written."""
    listed = [{each: 1.0} if isinstance(each, str) else each for each in positions]
    logprobs = [{token: math.log(probability) for token, probability in each.items()} for each in listed]
    tokens = [next(iter(each)) for each in listed]
    reply = completion(body, text or "".join(tokens))
    if "messages" in body:
        entries = [[{"token": token, "logprob": value} for token, value in each.items()] for each in logprobs]
        reply["choices"][0]["logprobs"] = {"content": [each[0] | {"top_logprobs": each} for each in entries]}
    else:
        own = [each[token] for each, token in zip(logprobs, tokens, strict=True)]
        reply["choices"][0]["logprobs"] = {"tokens": tokens, "token_logprobs": own, "top_logprobs": logprobs}
    return reply
