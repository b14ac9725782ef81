"""The methods and events of the protocol, whatever the framing or dialect."""
