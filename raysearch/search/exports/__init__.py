"""Files and calls for other tools. Nothing reads them back, and their failure stops no search."""
