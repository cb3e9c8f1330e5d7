"""What the API takes and answers. The server and the client share it, so it imports only pydantic."""
