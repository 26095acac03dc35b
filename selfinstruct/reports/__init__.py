"""Results for people: tables, sentences, plots and a page."""
