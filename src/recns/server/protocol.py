"""uvicorn's httptools protocol, which has no limit on header size, with such a limit."""

from pydantic_core import to_json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recns.server.schemas import MAX_HEADER_BYTES

ERROR_BODY = to_json({"detail": f"The URL and headers exceed {MAX_HEADER_BYTES:,} bytes."})
ERROR_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(ERROR_BODY), ERROR_BODY)
)


class BoundedHttpProtocol(HttpToolsProtocol):
    """Counts consecutive bytes outside a body, which also bounds trailers and chunk extensions."""

    _remaining_bytes = MAX_HEADER_BYTES

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            chunk, data = data[: self._remaining_bytes], data[self._remaining_bytes :]
            self._remaining_bytes -= len(chunk)
            super().data_received(chunk)
            if not self._remaining_bytes:
                self.transport.write(ERROR_RESPONSE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._remaining_bytes = MAX_HEADER_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining_bytes = MAX_HEADER_BYTES
        super().on_body(body)
