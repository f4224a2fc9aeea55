"""What the built-in redaction masks and preserves, and how its cost grows."""

import re
import time
from pathlib import Path

import pytest

from cronwatch.redaction import MASK, Redactor

SECRET = "Zq8xW3vK9mT2pL7n"
CORPUS_PATH = Path(__file__).parents[1] / "data" / "redaction_corpus.txt"


def read_corpus():
    for line in CORPUS_PATH.read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            yield line.translate(str.maketrans("␊␍␛", "\n\r\x1b")).replace("«S»", f"«{SECRET}»")


@pytest.mark.parametrize("ending", ["", "\n", "\r\nnext line\r\n"])
def test_corpus_secrets_are_masked_and_other_text_is_preserved(ending):
    redact, actual, expected = Redactor([]), [], []
    for line in read_corpus():
        masked = re.sub(r"(?s)«.*?»", MASK, line)
        if masked != line:
            masked = re.sub(r"(\x1b|\\x1b)\[\d+m", "", masked)
        expected.append(masked + ending)
        actual.append(redact(re.sub("[«»]", "", line) + ending))
    assert len(expected) > 100
    assert [pair for pair in zip(actual, expected, strict=True) if pair[0] != pair[1]] == []
    assert [text for text in actual if redact(text) != text] == []


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("STRIPE_KEY", SECRET, True),
        ("db_password_prod", "a1b2c3d4e5f6", True),
        ("AWS_SECRET_ACCESS_KEY", f"/{SECRET}/K7+{SECRET}", True),
        ("API_TOKEN", "a1b2c3d4e5f", False),
        ("API_TOKEN", "123456789012345", False),
        ("DB_PASSWORD", "development-password", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/Account1.json", False),
        ("TLS_KEY", "certs/server1.key", False),
        ("TOKEN_URL", "https://example.com/oauth2", False),
        ("BUILD_ID", SECRET, False),
    ],
)
def test_variable_set_after_first_use_is_masked(monkeypatch, name, value, is_masked):
    redact = Redactor([])
    assert redact(f"got {value}.") == f"got {value}."
    monkeypatch.setenv(name, value)
    assert redact(f"got {value}.") == f"got {MASK if is_masked else value}."


def test_deleted_variable_stays_masked(monkeypatch):
    monkeypatch.setenv("API_TOKEN", f"{SECRET}\r\n")
    redact = Redactor([])
    monkeypatch.delenv("API_TOKEN")
    assert redact(SECRET) == MASK


@pytest.mark.parametrize("separator", ["\n", " ", ","])
def test_no_fragment_survives_at_a_truncation_point(separator):
    redact = Redactor([])
    for padding_length in range(0, 200, 13):  # masking shrinks the text by more than the margin
        padding = "." * padding_length
        text = f'password="{"Z" * 200}"{separator}' * 400
        assert "Z" not in redact(f"{padding}{separator}{text}{padding}")


@pytest.mark.parametrize("template", ["token={}", '{{"token": "{}"}}'])
def test_value_longer_than_size_limit_is_masked(template):
    assert Redactor([])(template.format("Z" * 100_000)) == template.format(MASK)


@pytest.mark.parametrize(
    "unit",
    [
        "key".ljust(16, "a"),
        "token_count=",
        "token=[",
        "<token>".ljust(100),
        "('token', '".ljust(50),
        "://a:@ ://a:",
        "curl mysql docker login".ljust(200),
        "zip -P 'a sqlplus a/".ljust(100),
        "echo a:@tcp chpasswd".ljust(400),
        "auth=('a', ".ljust(100),
        "eyJaaaaaaaa-",
        "-----BEGIN PRIVATE KEY-----",
        "\x1b[1",
    ],
)
def test_cost_grows_linearly_up_to_one_megabyte(unit):
    """`re` has no step counter, so this compares the thread's CPU time at two sizes."""

    def measure_cost_per_character(length):
        text = unit * (length // len(unit))
        start = time.thread_time()
        mask(text)
        return (time.thread_time() - start) / length

    mask = Redactor([]).mask
    mask(unit * 2)
    # If the cost were quadratic, the ratio would be 64.
    assert measure_cost_per_character(2**20) / measure_cost_per_character(2**14) < 8
