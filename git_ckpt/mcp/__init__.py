"""`git ckpt mcp`: the server through which an agent reviews changes and takes back its own."""
