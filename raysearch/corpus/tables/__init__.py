"""Tables as people and other tools save them."""
