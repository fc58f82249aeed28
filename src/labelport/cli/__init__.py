"""The `labelport` command: one module a command, with heavy imports made when it runs."""
