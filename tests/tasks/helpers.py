def stated(scorer, response, options=(), finish_reason="stop"):
    answer = scorer.read_response(response, options, finish_reason).stated
    return answer and answer.label
