"""The FastAPI application: error handlers, monitoring routes and static files."""

import time
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST

import recns
from recns.data.timeline import Timeline
from recns.data.times import format_iso_time
from recns.errors import RecnsError
from recns.online.database import EventStoreUnavailableError
from recns.server import inference_routes, lookup_routes, schemas, write_routes
from recns.server.middleware import AccessPolicy, RequestMiddleware, to_error_response
from recns.server.store_client import EventStoreClient, WriteTimeoutError

STATIC_MEDIA_TYPES = {"/": "text/html", "/page.js": "text/javascript", "/page.css": "text/css"}
CONTENT_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def create_app(store_client: EventStoreClient, access_policy: AccessPolicy) -> FastAPI:
    # FastAPI's documentation pages load third-party scripts, so only the schema is served.
    app = FastAPI(
        title="recns",
        version=recns.__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lambda app: store_client.poll_in_background(),
        responses={"4XX": {"model": schemas.Error, "description": "The request is rejected"}},
    )
    app.add_middleware(RequestMiddleware, access_policy, store_client)
    for module in (inference_routes, write_routes, lookup_routes):
        module.add_routes(app, store_client, access_policy)

    @app.exception_handler(RecnsError)
    async def handle_recns_error(request: Request, error: RecnsError) -> Response:
        status = 503 if isinstance(error, EventStoreUnavailableError) else 400
        return to_error_response(
            504 if isinstance(error, WriteTimeoutError) else status, str(error)
        )

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]  # its input is not echoed, as it may not be valid JSON
        location = first_error["loc"]
        has_row_index = len(location) > 1 and isinstance(location[1], int)
        field = ".".join(map(str, location[: 3 if has_row_index else 2]))
        return to_error_response(422, f"{field[:100]!a}: {first_error['msg']}")

    @app.get("/health")
    async def get_health() -> schemas.Health:
        """Return the served model's version, the age of its data, and any failures."""
        loaded_model = await store_client.get_loaded_model()
        updater, state = loaded_model.updater, loaded_model.updater.state
        timeline = state.timeline._replace(now=updater.clock.now)
        reload_error = "The model file was replaced by one that does not load."
        shared = store_client.server_state
        store_status = "down" if shared.write_failed else store_client.status
        return schemas.Health(
            status="degraded" if store_status == "down" or shared.reload_failed else "ok",
            version=loaded_model.version,
            users=len(state.events.user_ids),
            items=int(state.catalogue.sum()),
            loaded=loaded_model.loaded_at.isoformat(),
            reload_error=reload_error if shared.reload_failed else None,
            trained_until=_format_now(state.trained.timeline),
            now=_format_now(timeline),
            data_age_seconds=time.time() - timeline.now if timeline.is_unix_time else None,
            store=store_status,
            unlearned=max(0, updater.position - updater.events_start),
        )

    @app.get("/metrics", responses={200: {"content": {"text/plain": {}}}}, response_class=Response)
    async def get_metrics() -> Response:
        """Return Prometheus metrics, summed over all workers."""
        content = store_client.metrics.render_text(await get_health())
        return Response(content, media_type=CONTENT_TYPE_LATEST)

    async def get_static_file(request: Request) -> Response:
        path = request.scope["path"]
        content = files("recns.server").joinpath(path[1:] or "page.html").read_bytes()
        headers = {"content-security-policy": CONTENT_POLICY}
        return Response(content, headers=headers, media_type=STATIC_MEDIA_TYPES[path])

    for path in STATIC_MEDIA_TYPES:
        app.add_route(path, get_static_file, include_in_schema=False)
    return app


def _format_now(timeline: Timeline) -> str | None:
    if timeline.is_unix_time:
        return format_iso_time(round(timeline.now))
    return timeline.format_time(timeline.now) if timeline.kind == "clock" else None
