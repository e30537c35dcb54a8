"""Suite files and apps' own files, and how they are checked."""
