BEGIN TRANSACTION;
CREATE TABLE completions (key TEXT PRIMARY KEY, completion TEXT NOT NULL);
INSERT INTO "completions" VALUES('a6640a8e1a4ea6c1c6fabf9e4b103feb','{"text": "neutral", "finish_reason": "length", "prompt_tokens": 9, "completion_tokens": 8, "cached_tokens": 7, "reasoning": "thought", "cache_write_tokens": 2, "notes": ["a note"], "log_probabilities": {"neutral": -0.5}, "seconds": 0.25}');
COMMIT;
PRAGMA user_version = 2;
