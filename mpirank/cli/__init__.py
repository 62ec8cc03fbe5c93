"""The command line: it parses, calls one operation, and prints. Heavy imports wait until a command runs."""
