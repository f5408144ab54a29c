"""The command line. Each command is a module with `add_arguments` and `execute_command`, which imports lazily."""
