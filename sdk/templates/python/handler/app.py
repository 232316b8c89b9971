"""A handler: it answers in place of an origin, and is cached as one would be."""

from selvedge import Request, Response, config, fetch, handler

HEADERS = {"content-type": "text/plain; charset=utf-8"}


def handle(request: Request) -> Response:
    match request.url.path:
        case "/origin":
            # `main` is the origin of that name in site.toml.
            return Response(fetch("http://main/").body, headers=HEADERS)
        case "/echo":
            return Response(request.body, headers=HEADERS)
        case path:
            return Response(f"{config('greeting') or ''} from {path}\n", headers=HEADERS)


IncomingHandler = handler(handle)
