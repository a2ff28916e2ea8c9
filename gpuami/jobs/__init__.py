"""Work on files, from reading to writing, with no Click. The commands and `batch` both run these jobs."""
