"""Speech-LLMs behind one interface."""
