"""The summaries of the whole cluster that the web page polls."""
