"""Starting a command as if admit weren't there, and seeing it to its end."""
