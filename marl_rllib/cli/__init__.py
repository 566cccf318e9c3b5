"""The `marl` command: one module per subcommand. Heavy imports wait until a command needs them."""
