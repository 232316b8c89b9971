from componentize_py_types import Ok
from wit_world import exports
from wit_world.imports.types import (
    Fields,
    OutgoingBody,
    OutgoingResponse,
    ResponseOutparam,
)


class IncomingHandler(exports.IncomingHandler):
    def handle(self, request, out):
        print(f"asked for {request.path_with_query()}", flush=True)
        response = OutgoingResponse(Fields())
        body = response.body()
        ResponseOutparam.set(out, Ok(response))
        with body.write() as stream:
            stream.blocking_write_and_flush(
                f"Python at {request.path_with_query()}".encode()
            )
        OutgoingBody.finish(body, None)
