import { Fields, OutgoingBody, OutgoingResponse, ResponseOutparam } from "wasi:http/types@0.2.12";

export const incomingHandler = {
  handle(request, out) {
    console.log(`asked for ${request.pathWithQuery()}`);
    const response = new OutgoingResponse(new Fields());
    const body = response.body();
    ResponseOutparam.set(out, { tag: "ok", val: response });
    const stream = body.write();
    stream.blockingWriteAndFlush(new TextEncoder().encode(`JavaScript at ${request.pathWithQuery()}`));
    stream[Symbol.dispose]();
    OutgoingBody.finish(body, undefined);
  },
};
