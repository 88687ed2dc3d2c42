"""/v1/responses: a translation onto chat, and a store of recent responses."""
