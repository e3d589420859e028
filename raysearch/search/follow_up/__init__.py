"""The follow-up of one candidate: its parameters with errors, and the checks that a paper needs."""
