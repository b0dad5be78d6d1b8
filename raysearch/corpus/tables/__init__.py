"""Reading and writing tables in the forms in which people and other tools save them."""
