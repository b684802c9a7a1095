"""Small tools that know nothing of GPUs or claims: text, units, files, threads and users."""
