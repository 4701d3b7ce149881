"""The work of the `downhaul` command. Each command is the `main` of the module of its name."""
