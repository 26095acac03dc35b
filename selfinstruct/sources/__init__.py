"""From a data source's name to examples."""
