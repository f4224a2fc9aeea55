"""The signals by which an operator sees that monitoring is impaired."""

from werkzeug.test import Client as HttpClient

from cronwatch import web


def get_health_status(client):
    response = HttpClient(web.wsgi(client, behind_login=True)).get("/health")
    return response.status_code, response.json["status"]


def list_doctor_problems(cli, *arguments):
    result = cli("doctor", "--json", *arguments)
    problems = [finding["text"] for finding in result.json if finding["level"] == "problem"]
    assert result.code == (1 if problems else 0)
    return problems


def list_problem_texts(client):
    client.flush()
    response = HttpClient(web.wsgi(client, behind_login=True)).get("/api/health")
    return [problem["text"] for problem in response.json["problems"]]
