"""From demonstrations and an item to a prompt. All wording is in the `prompts` folder."""
