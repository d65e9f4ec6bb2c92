"""`reach eval`: runs a changed agent on its recorded inputs, and says whether it is better."""
