"""From a data source's name to examples: known sets, downloads and splits."""
