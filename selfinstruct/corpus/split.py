from selfinstruct.corpus.load import split_examples as split_examples  # MOVED  # noqa
