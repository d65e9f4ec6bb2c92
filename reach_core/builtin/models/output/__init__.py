"""Reading a reply as a value of the type that was asked for."""
