"""Reading users' files and saving our own."""
