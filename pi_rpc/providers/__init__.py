"""The model catalogue, credentials, history repair and one module per API."""
