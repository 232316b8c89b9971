"""A filter: it sees the head of every request and response on its route, cached or not."""

from selvedge import RequestHead, Response, ResponseHead, config, count, log, request_filter, response_filter


def on_request(request: RequestHead) -> Response | None:
    if request.headers.get("x-team") == "rivals":
        log.info(f"turned away a request for {request.target}")
        count("refusals")
        return Response("No entry.\n", status=403)
    request.headers["x-checked"] = "yes"
    return None


def on_response(request: RequestHead, response: ResponseHead) -> None:
    response.headers["x-greeting"] = config("greeting") or ""


RequestFilter = request_filter(on_request)
ResponseFilter = response_filter(on_response)
