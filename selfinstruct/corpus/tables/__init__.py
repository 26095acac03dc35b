"""One reader for every table that users bring: data, rationale sheets and responses."""
