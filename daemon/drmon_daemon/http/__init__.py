"""The HTTP server: the API, the web page and `/metrics`."""
