"""What each command does, as functions of paths and options."""
