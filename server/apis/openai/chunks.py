from server.http.transport import Framing

CHUNKS = Framing(closing=b"data: [DONE]\n\n")
