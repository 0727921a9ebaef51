"""Records of topics and rows of files, turned into checked events."""
