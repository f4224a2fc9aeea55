"""Handlers of the HTML pages and their forms."""

import math
import time
from typing import Any
from urllib.parse import urlencode

import jinja2
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

from cronwatch.rules.kinds import INCIDENT_STATUSES
from cronwatch.rules.messages import describe_descendants
from cronwatch.services.queries import STATUSES
from cronwatch.services.queries.job_detail import FAILURE_LIMIT, build_job_detail
from cronwatch.text import sanitize_text
from cronwatch.web import auth, charts
from cronwatch.web.context import RequestContext
from cronwatch.web.params import PageParams, TargetParams

PAGE_PATHS = ("/", "/job")

_JOBS_PER_PAGE = 50
_RUNS_PER_PAGE = 20

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("cronwatch.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(charts=charts, describe_descendants=describe_descendants)


def render_board(context: RequestContext) -> Response:
    queries, job_filter = context.queries, context.job_filter
    page = context.parse_params(PageParams).page
    counts = queries.count_by_status(job_filter._replace(status=None))
    total = sum(counts.values())
    counts["attention"] = sum(counts.get(status, 0) for status in INCIDENT_STATUSES)
    match_count = total if job_filter.status is None else counts.get(job_filter.status, 0)
    return _render_template(
        context.request,
        "board.html",
        now=queries.now(),
        rows=queries.list_board_rows(job_filter, (page - 1) * _JOBS_PER_PAGE, _JOBS_PER_PAGE),
        job_filter=job_filter,
        counts={status: counts[status] for status in STATUSES if counts.get(status)},
        total=total,
        page=page,
        page_count=math.ceil(match_count / _JOBS_PER_PAGE),
        health=queries.get_health(job_filter.app),
        apps=[context.only_app] if context.only_app else queries.list_app_names(),
        schedulers=queries.list_integrations(),
    )


def render_job(context: RequestContext) -> Response:
    queries, page = context.queries, context.parse_params(PageParams).page
    detail = build_job_detail(queries, context.job)
    # One extra row shows whether there is a next page.
    offset = (page - 1) * _RUNS_PER_PAGE
    runs = queries.list_runs(context.job, _RUNS_PER_PAGE + 1, offset, FAILURE_LIMIT)
    return _render_template(
        context.request,
        "job.html",
        now=queries.now(),
        detail=detail,
        job=detail.job,
        runs=runs[:_RUNS_PER_PAGE],
        page=page,
        page_count=page + (len(runs) > _RUNS_PER_PAGE),
        health=queries.get_health(detail.job.app),
    )


def execute_command(command_name: str, context: RequestContext) -> Response:
    """Redirect to the page of the command's job, or to the board if there is no such job."""
    context.execute_command(command_name)
    name = context.parse_params(TargetParams).name
    jobs = context.queries.find_jobs(context.app, sanitize_text(name)) if name else []
    return redirect(charts.build_job_url(jobs[0].app, jobs[0].name) if jobs else "./", 303)


def render_sign_in(request: Request, *, is_rejected: bool) -> Response:
    is_page = request.path in PAGE_PATHS
    return _render_template(request, "sign_in.html", 401, is_rejected=is_rejected, is_page=is_page)


def render_error(request: Request, status: int, reason: str) -> Response:
    return _render_template(request, "error.html", status, code=status, reason=reason)


def _render_template(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    def build_page_url(**overrides: object) -> str:
        """Return the current URL with `overrides` applied. `page` is reset unless overridden."""
        query = request.args.to_dict() | {"page": None} | overrides
        return "?" + urlencode({key: value for key, value in query.items() if value})

    csrf_token = auth.get_csrf_token(request)
    defaults = {"root": "../" * (request.path.count("/") - 1) or "./", "now": time.time()}
    html = _templates.get_template(name).render(
        defaults | values, csrf_token=csrf_token, build_page_url=build_page_url
    )
    response = Response(html, status, mimetype="text/html")
    auth.set_csrf_cookie(csrf_token, request, response)
    return response
