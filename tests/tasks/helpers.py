def stated(scorer, response, options=(), finish_reason="stop"):
    return scorer.read_response(response, options, finish_reason).predicted_stated
