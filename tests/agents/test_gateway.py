"""The gateway alone, between an HTTP client and a mock API."""

import base64
import contextlib
import http.client
import json
import socket
from email.utils import formatdate

import pytest

from oakbench.agent_workflow.gateway import calls
from oakbench.agent_workflow.gateway.calls import error_of
from oakbench.agent_workflow.gateway.server import Gateway
from oakbench.catalog import load_catalog
from oakbench.errors import InputError
from oakbench.rows.metrics import total_tokens
from oakbench.stream_adapters.api_errors import Cause
from tests.agents.isolated import KEY
from tests.agents.upstreams import ANSWER, make_certificate, mock_server, reply, stream, use_endpoint

MODE = load_catalog().agents["codex"].live
USED = {"model_calls": 1, "model_input_tokens": 70, "cache_read_tokens": 30, "model_output_tokens": 7}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(autouse=True)
def _short_delays(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_DELAY_S", 0.001)


@contextlib.contextmanager
def serving(**options):
    """Yield a gateway, and a function that calls it as an agent does."""
    listener = socket.create_server(("127.0.0.1", 0))
    with Gateway(MODE, "m", **options) as gateway:
        gateway.serve(listener)
        dummy = gateway.variables("")["OPENAI_API_KEY"]

        def call(path="/openai/chat/completions", model="m", **headers):
            headers = {"authorization": "Bearer {}", **headers}
            with contextlib.closing(http.client.HTTPConnection(*listener.getsockname())) as client:
                filled = {name: value.format(dummy) for name, value in headers.items()}
                client.request("POST", path, json.dumps({"model": model}), filled)
                response = client.getresponse()
                return response.status, response.read().decode()

        yield gateway, call


def test_the_key_is_added_only_where_a_key_belongs_and_is_masked_in_errors(monkeypatch):
    with mock_server(reply(), reply(400, {"error": f"bad {KEY}"})) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            assert call(other="{}") == (200, json.dumps(ANSWER))
            assert call() == (400, json.dumps({"error": f"bad {'*' * len(KEY)}"}))
    first = api.received[0]
    assert (first.path, first.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert first.headers["other"].startswith("oakbench-dummy-key")
    assert (gateway.traffic().figures()[0], gateway.traffic().models()) == (USED, "m-1")


def test_only_model_calls_with_the_dummy_are_forwarded_and_redirects_are_not_followed(monkeypatch):
    with mock_server() as elsewhere, mock_server(reply(307, {}, location=elsewhere.url)) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            paths = ["/openai/files", "/openai/models/../files:generateContent", "/anthropic/v1/messages"]
            paths += ["/openai/models/%2e%2e/x:generateContent", f"{elsewhere.url}/openai/responses"]
            assert {call(path)[0] for path in paths} == {404}
            assert call(authorization="Bearer another")[0] == 401
            assert not api.received
            assert not gateway.stopped_by
            call()
    assert (len(api.received), elsewhere.received, gateway.stopped_by.cause) == (1, [], Cause.CONFIGURATION)


@pytest.mark.parametrize(
    ("proxy_variable", "certificate_variable"),
    [
        ("HTTPS_PROXY", "SSL_CERT_FILE"),
        ("https_proxy", "NODE_EXTRA_CA_CERTS"),
        ("all_proxy", "ssl_cert_file"),
        ("ALL_PROXY", "node_extra_ca_certs"),
    ],
)
def test_proxy_and_certificate_settings_work_in_either_case(
    monkeypatch, certificate, proxy_variable, certificate_variable
):
    with mock_server(certificate=certificate) as api, mock_server(target=api.server_address) as proxy:
        use_endpoint(monkeypatch, api.url)
        monkeypatch.setenv(proxy_variable, proxy.url.replace("//", "//me:made-up-password@"))
        monkeypatch.setenv(certificate_variable, str(certificate))
        with serving() as (_, call):
            assert call()[0] == 200
        monkeypatch.setenv(
            "no_proxy" if proxy_variable.islower() else "NO_PROXY", "example.invalid,127.0.0.1"
        )
        with serving() as (_, call):
            assert call()[0] == 200
    (tunnel,) = proxy.received
    assert base64.b64decode(tunnel.headers["proxy-authorization"].split()[1]) == b"me:made-up-password"
    assert len(api.received) == 2
    assert KEY not in str(tunnel)


def test_an_untrusted_certificate_a_refusing_proxy_and_a_closed_port_are_configuration_errors(
    monkeypatch, certificate
):
    def diagnosis(**options):
        with serving(**options) as (gateway, call):
            assert call()[0] == 400
        return gateway.stopped_by.cause, len(gateway.traffic().calls), gateway.stopped_by.message

    with mock_server(certificate=certificate) as api, mock_server() as proxy:
        use_endpoint(monkeypatch, api.url)
        *untrusted, message = diagnosis()
        assert untrusted == [Cause.CONFIGURATION, 1]
        assert "certificate verify failed" in message
        monkeypatch.setenv("https_proxy", proxy.url)
        *refused, message = diagnosis()
        assert refused == [Cause.CONFIGURATION, 1]
        assert "through the proxy failed: 407" in message
    assert not api.received
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_endpoint(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert diagnosis()[:2] == (Cause.CONFIGURATION, 3)
        assert diagnosis(api_has_answered=True)[:2] == (Cause.TEMPORARY, calls.MAX_ATTEMPTS)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_BASE_URL", "127.0.0.1/v1"),
        ("OPENAI_API_KEY", "made-up\u2026"),
        ("HTTP_PROXY", "ftp://me:made-up@127.0.0.1"),
        ("NODE_EXTRA_CA_CERTS", "absent.pem"),
    ],
)
def test_an_unusable_setting_is_named_and_its_secret_is_not_shown(monkeypatch, name, value):
    use_endpoint(monkeypatch, "http://127.0.0.1:1")
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as error:
        Gateway(MODE)
    assert "made-up" not in str(error.value)


def test_a_rate_limit_waits_as_long_as_the_api_asks_and_the_agent_sees_only_the_answer(monkeypatch):
    delay = {"error": {"details": [{"retryDelay": "0.2s"}]}}
    with mock_server(reply(429, {}, retry_after="0.3"), reply(429, delay), reply()) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            assert call()[0] == 200
    first, second, third = (each.at for each in api.received)
    assert second - first >= 0.3
    assert third - second >= 0.2
    assert gateway.traffic().figures()[0] == USED
    assert gateway.traffic().waited_s == pytest.approx(0.5)


def test_without_a_retry_after_header_the_delay_doubles_up_to_a_minute(monkeypatch):
    monkeypatch.undo()
    for attempt, longest in enumerate([1, 2, 4, 8, 16, 32, 60, 60], 1):
        assert 0.75 * longest <= calls.backoff_delay_s(attempt, {"retry-after": "soon"}, b"") <= longest
    assert 3000 < calls.backoff_delay_s(1, {"retry-after": formatdate(calls.time.time() + 3600)}, b"") <= 3600


def test_an_error_at_the_start_of_a_stream_is_retried_and_a_stream_without_an_end_is_no_answer(monkeypatch):
    opening, text = {"type": "response.created", "response": {}}, {"type": "response.output_text.delta"}
    limited = {"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}
    usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 30}}
    whole = stream(opening, text, {"type": "response.completed", "response": {"usage": usage}})
    with mock_server(stream(opening, limited), whole, stream(opening, text)) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            assert call("/openai/responses") == whole[:2]
            call("/openai/responses")
    traffic = gateway.traffic()
    assert traffic.figures()[0] == USED
    assert "ended before" in traffic.final_error("m", completed=True, cli_blames_api=False).message


def test_a_reply_without_usage_makes_tokens_null_and_still_counts_towards_a_cap(monkeypatch):
    with mock_server(reply(), reply(200, ANSWER | {"usage": None})) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            call()
            call(model="m" * 4000)
    assert gateway.traffic().figures()[0] == {"model_calls": 2}
    assert sum(gateway.traffic().tokens_for_caps().values()) > 1100


def test_cached_tokens_that_a_server_does_not_report_are_null_and_the_total_is_still_known(monkeypatch):
    with mock_server(reply(200, ANSWER | {"usage": {"prompt_tokens": 100, "completion_tokens": 7}})) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            call()
    figures, reasons = gateway.traffic().figures()
    assert "cache_read_tokens" not in figures and "no cache reads" in reasons["cache_read_tokens"]
    assert total_tokens(figures) == 107


def test_an_unknown_model_of_a_side_call_does_not_stop_the_session(monkeypatch):
    with mock_server(reply(404, {}), reply(), reply(404, {})) as api:
        use_endpoint(monkeypatch, api.url)
        with serving() as (gateway, call):
            assert [call(model="small")[0], call()[0], gateway.stopped_by] == [404, 200, None]
            call()
            call()
    assert (gateway.stopped_by.cause, len(api.received)) == (Cause.MODEL, 3)


def quota(name):
    return {
        "message": "Check your plan and billing details.",
        "details": [{"violations": [{"quotaId": name}]}],
    }


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (401, {"message": "No."}, Cause.ACCOUNT),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, Cause.ACCOUNT),
        (400, {"message": "Your credit balance is too low."}, Cause.ACCOUNT),
        (402, {}, Cause.ACCOUNT),
        (429, {"code": "insufficient_quota"}, Cause.ACCOUNT),
        (429, quota("GenerateRequestsPerDayPerProjectPerModel"), Cause.ACCOUNT),
        (429, quota("GenerateRequestsPerMinutePerProjectPerModel"), Cause.TEMPORARY),
        (429, {"message": "Too many tokens a minute; reduce the length of the messages."}, Cause.TEMPORARY),
        (529, {"type": "overloaded_error"}, Cause.TEMPORARY),
        (504, {"message": "context deadline exceeded"}, Cause.TEMPORARY),
        (404, {"type": "not_found_error"}, Cause.MODEL),
        (400, {"code": "model_not_found"}, Cause.MODEL),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, Cause.CONTEXT_FULL),
        (400, {"code": "context_length_exceeded"}, Cause.CONTEXT_FULL),
        (400, {"message": "The input token count (9) exceeds the maximum (8)."}, Cause.CONTEXT_FULL),
        (400, {"type": "exceed_context_size_error"}, Cause.CONTEXT_FULL),
        (413, {}, Cause.CONTEXT_FULL),
        (400, {"message": "An image cannot be read."}, Cause.REQUEST),
    ],
)
def test_each_providers_errors_are_classified_by_cause(status, error, cause):
    assert error_of(status, json.dumps({"error": error}).encode()).cause == cause
