"""A private copy of the user's model behind one interface."""
