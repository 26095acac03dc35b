from selfinstruct.reports.formats import notebook_html as notebook_html  # MOVED  # noqa
