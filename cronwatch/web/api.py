"""Handlers of the JSON API, which offers the same data and commands as the pages."""

import msgspec
from werkzeug.wrappers import Response

from cronwatch.services.queries.job_detail import build_job_detail
from cronwatch.web.context import RequestContext
from cronwatch.web.params import CountParams, JobRangeParams, LimitParams, RangeParams


def build_json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def list_jobs(context: RequestContext) -> Response:
    params = context.parse_params(JobRangeParams)
    counts = context.queries.count_by_status(context.job_filter)
    jobs = context.queries.list_jobs(context.job_filter, params.offset, params.limit)
    total, end = sum(counts.values()), params.offset + params.limit
    next_offset = end if end < total else None
    return build_json_response(
        {"jobs": jobs, "total": total, "counts": counts, "next_offset": next_offset}
    )


def list_timelines(context: RequestContext) -> Response:
    params = context.parse_params(RangeParams)
    rows = context.queries.list_board_rows(context.job_filter, params.offset, params.limit)
    return build_json_response(
        [{"app": job.app, "name": job.name, "timeline": timeline} for job, timeline in rows]
    )


def get_job(context: RequestContext) -> Response:
    return build_json_response(build_job_detail(context.queries, context.job))


def list_runs(context: RequestContext) -> Response:
    params = context.parse_params(RangeParams)
    return build_json_response(context.queries.list_runs(context.job, params.limit, params.offset))


def list_slots(context: RequestContext) -> Response:
    limit = context.parse_params(LimitParams).limit
    return build_json_response(context.queries.list_slots(context.job, limit))


def list_upcoming(context: RequestContext) -> Response:
    count = context.parse_params(CountParams).count
    return build_json_response(context.queries.list_upcoming(context.job, count))


def get_health(context: RequestContext) -> Response:
    return build_json_response(context.queries.get_health(context.app))


def execute_command(command_name: str, context: RequestContext) -> Response:
    return build_json_response({"ok": True, **context.execute_command(command_name)})
