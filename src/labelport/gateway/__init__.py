"""The REST front: routes, keys, limits, the web page, and the processes that serve them."""
