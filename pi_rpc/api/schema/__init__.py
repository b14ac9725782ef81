"""The protocol described for programs, generated from the types that implement it."""
