"""Plotly figures as plain data of bounded size, for the report and the service's page."""
