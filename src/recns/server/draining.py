"""A worker whose model was replaced forwards its last requests to the new workers.

Closing an idle connection could fail a request in transit, and answering it locally would return
the old model's result after other clients have received the new model's.
"""

import asyncio

from fastapi import Request, Response

HOP_HEADERS = b"connection", b"content-length", b"date", b"expect", b"server", b"transfer-encoding"


async def forward_request(request: Request) -> Response:
    scope, body = request.scope, await request.body()
    target = scope["raw_path"] + b"?" + scope["query_string"]
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), target), b"connection: close"]
    lines += [b": ".join(header) for header in scope["headers"] if header[0] not in HOP_HEADERS]
    reader, writer = await asyncio.open_connection(*scope["server"])
    try:
        writer.write(b"\r\n".join([*lines, b"content-length: %d" % len(body), b"", body]))
        head, _, content = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    if not head:
        raise ConnectionResetError
    status_line, *header_lines = head.split(b"\r\n")
    response = Response(content, int(status_line.split()[1]))
    headers = (line.partition(b": ")[::2] for line in header_lines)
    response.raw_headers += [header for header in headers if header[0] not in HOP_HEADERS]
    return response
